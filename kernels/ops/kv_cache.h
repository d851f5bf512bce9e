// The paged KV cache: [page][head][key, value][position][HEAD_SIZE], f16 unless the weights
// are f32. A page of the host's pool is one such slab for each transformer block. The
// host lists the first, and a block's kernels get a pointer that is moved on to their own.
#include "plan.h"
#include "primitives/primitives.h"

#define KEYS 0
#define VALUES 1

#if KV_FORMAT == F32
typedef float Cached;
typedef float8 Cached8;
INLINE float8 from_cached(Cached8 v) { return v; }
INLINE Cached8 to_cached(float8 v) { return v; }
#define copy_cached_async8 copy_async8
#else
typedef ushort Cached;
typedef uint4 Cached8;
INLINE float8 from_cached(Cached8 v) { return widen8(v); }
INLINE Cached8 to_cached(float8 v) { return narrow8(v); }
#define copy_cached_async8 copy_halves_async8
#endif

#define PAGE_VALUES (2 * ATTENTION_WIDTH * PAGE)

INLINE size_t kv_at(int page, int position, int head, int side) {
  return (size_t)page * PAGE_VALUES + ((head * 2 + side) * PAGE + position % PAGE) * HEAD_SIZE;
}

// Where an output of the QKV matmul goes, if it is not part of a query.
INLINE size_t kv_column_at(int page, int position, uint column) {
  return kv_at(page, position, column % ATTENTION_WIDTH / HEAD_SIZE, column / ATTENTION_WIDTH - 1) +
         column % HEAD_SIZE;
}
