// The constants and shorthands of every program.
//
// The host defines these before the first line, in internal/backend/desc/constants.go.
// Every size is padded to a multiple of 64 by zero weights, so no kernel needs code for a remainder.
//
//   WIDTH             of the residual stream, of which REAL_WIDTH values are not padding
//   HEADS, HEAD_SIZE  attention heads, and the size of one, of which REAL_HEAD_SIZE values are not padding
//   KV_HEADS          heads of keys and values; fewer than HEADS is grouped-query attention
//   INNER             the MLP's intermediate size
//   LOGITS            the LM head's outputs, of which VOCAB are not padding
//   CONTEXT, EPSILON, ACTIVATION
//   RMS_NORM, QK_NORM, GATED_MLP, PARALLEL_RESIDUAL
//                     as in model.Config
//   ROTARY_WIDTH, ROTARY_TURNS
//                     see ops/rotary.h; the first is 0 with learned positions
//   WINDOW            the positions that a row sees in a block with sliding-window attention, or 0
//   SPLITS_KV         whether the context is long enough for decode attention to be split, into parts
//                     of about LEAST_SPLIT positions or more
//   PAGE, KV_FORMAT   positions in a KV page, and the format of its keys and values
//   CHUNK             64: consecutive weights of a row that share a scale at int8
//   TOP_P_SLACK       see backend.TopPSlack
//   COMPUTE_CAPABILITY
//                     NVIDIA's, or 0 for plain OpenCL C
//   SUB_GROUPS        defined only for a program that uses primitives/sub_groups.h
//   GROUP_SIZE        work-items in a work-group: in CUDA's terms, threads in a block
//   PRODUCER_ITEMS    further work-items that only copy weights, and take no part in sync_group. It is 0
//                     except in the decode megakernel on Hopper
//
// It also defines Go's enums, in capitals:
//
//   layers            TOKENS, POSITIONS, QKV, PROJECTION, UP, DOWN, LM_HEAD
//   their tensors     GAIN and SHIFT of the norm before the layer, WEIGHT, BIAS,
//                     and QUERY_GAIN and KEY_GAIN of QKV's QK norm
//   weight formats    F16, F32, INT8, INT4, Q4 and the rest of quant.Format
//   activations       GELU_TANH, GELU_ERF, RELU, SILU
//   kinds of pick     WANT_SAMPLE, WANT_SCORE, WANT_HIDDEN, WANT_HOLD, WANT_SAMPLE_HELD
//
// and the tables of tensors and of formats, as the macros LAYER_* and FORMAT_* that primitives/weights.h
// reads.

#define ATTENTION_WIDTH (HEADS * HEAD_SIZE)
#define KV_WIDTH (KV_HEADS * HEAD_SIZE)

// Stops the build if a condition is false. OpenCL C 1.2 has no _Static_assert.
#define STATIC_ASSERT(name, condition) typedef char name[(condition) ? 1 : -1]

// A masked logit or attention score. It is finite, so that 0 × it is 0.
#define MASKED (-1e30f)

// Arguments such as a matmul's op are constants at each call. Inlining makes each
// call a specialised copy, in which small arrays become registers.
#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(condition, 0)
#define UNROLL _Pragma("unroll")
#define ALIGNED __attribute__((aligned(64)))
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE + PRODUCER_ITEMS, 1, 1)))

#define CEIL(a, b) (((a) + (b)-1) / (b))

#if defined(REREAD_ITEM) && COMPUTE_CAPABILITY
// A volatile read of the item's number. Otherwise the compiler would hoist every address that depends on it
// out of a megakernel's loop over blocks, and then spill them.
INLINE int read_item(void) {
  int item;
  __asm__ volatile("mov.u32 %0, %%tid.x;" : "=r"(item));
  return item & 1023;
}
#define ITEM read_item()
#else
#define ITEM ((int)get_local_id(0))
#endif
#define LANE (ITEM & 31)
#define WARP (ITEM >> 5) // 32 consecutive items, whatever the device's own SIMD width
#define WARPS (GROUP_SIZE / 32)

// A group of one needs no barriers, and a CPU's compiler is far quicker without.
#if GROUP_SIZE == 1
INLINE void sync_group(void) {}
INLINE void sync_group_global(void) {}
#elif PRODUCER_ITEMS
INLINE void sync_group(void) { __asm__ volatile("bar.sync 1, %0;" ::"n"(GROUP_SIZE) : "memory"); }
INLINE void sync_group_global(void) { sync_group(); }
#else
INLINE void sync_group(void) { barrier(CLK_LOCAL_MEM_FENCE); }
INLINE void sync_group_global(void) { barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); }
#endif

// Kernels load and store 8 consecutive values at a time. `vec` is the index of such a vector in its row.
INLINE float sum8(float8 v) {
  const float4 pairs = v.lo + v.hi;
  return (pairs.x + pairs.y) + (pairs.z + pairs.w);
}

INLINE float max8(float8 v) {
  const float4 pairs = fmax(v.lo, v.hi);
  return fmax(fmax(pairs.x, pairs.y), fmax(pairs.z, pairs.w));
}

INLINE int8 count_from(int first) { return first + (int8)(0, 1, 2, 3, 4, 5, 6, 7); }
