// Weight streaming: how the decode megakernel's weights reach its warps, and in which order.
//
// A matmul's columns are cut into tiles of 8, and its depth into chunks of 64 inputs, which the warps
// take in turn (split-K). The host defines STEP as 4. The loops are, from the outside in:
//
//   pass   PASS_TILES of the group's tiles, after which the warps add up their sums
//   slice  up to STEP chunks of the warp's depth, whose inputs it holds in registers
//   step   up to STEP chunks of weights, loaded together: a slice of one tile, or of several if it is short
//
// On Hopper the producer warpgroup copies the weights, in that order, by TMA into a ring of RING_SLOTS slots
// in local memory. It runs ahead through phases and blocks, so memory stays busy while the other warps
// wait, and their polls never queue behind a load of weights. Elsewhere a group has too little local memory
// for that: the warps load weights themselves, and prefetch those of the next matmul into the L2 cache.
//
// Quantised weights travel as they are stored, and become f16 in registers.
#include "primitives/dequantise.h"

INLINE int warp_chunks(int op) { return CEIL(depth_of(op) / CHUNK, WARPS); }
INLINE int slices_of(int op) { return CEIL(warp_chunks(op), STEP); }

// For each warp, a slot holds about 128 bytes of each of a tile's columns. This is how many chunks those are.
#define SLOT_CHUNKS(format) (FORMAT_BITS(format) > 8 ? 1 : FORMAT_BITS(format) > 4 ? 2 : 4)
INLINE int slot_chunks(int op) { return SLOT_CHUNKS(format_of(op)); }

INLINE int slice_chunks(int op) {
  return slices_of(op) == 1 ? warp_chunks(op)
                            : CEIL(warp_chunks(op), slices_of(op) * slot_chunks(op)) * slot_chunks(op);
}

INLINE int step_tiles(int op) { return min(STEP / slice_chunks(op), PASS_TILES); }

// A slice or a step: `tiles` tiles from `tile` on, and of each the warp's `chunks` chunks from its n-th on.
typedef struct {
  int tile, tiles, n, chunks;
} WeightRange;

// Whether the warp has an n-th chunk in the slice that starts with its chunk `from`. Mostly the compiler
// knows.
INLINE bool has_chunk(const Offsets *o, int op, int from, int n) {
  const int chunks = depth_of(op) / CHUNK, last_from = (slices_of(op) - 1) * slice_chunks(op);
  return (last_from + n + 1) * WARPS <= chunks | (int)o->depth < (chunks - (from + n) * WARPS) * CHUNK;
}

#if PRODUCER_ITEMS
#include "primitives/hopper.h"

#define COPYING_WARPS 3 // of the producer, which take the slots in turn

// A slot holds each column in the layout of primitives/weights.h, as a row of SLOT_CHUNKS × WARPS chunks. To
// avoid bank conflicts, the pitch is an odd multiple of the bytes that four lanes load from the first plane.
#define CHUNK_BYTES(format) (CHUNK / 8 * FORMAT_BITS(format) + FORMAT_SCALE_BYTES(format))
#define ODD_MULTIPLE(bytes, unit) ((CEIL(bytes, unit) | 1) * (unit))
#define SLOT_PITCH(format) \
  ODD_MULTIPLE(SLOT_CHUNKS(format) * WARPS * CHUNK_BYTES(format), 4 * LOW_BITS(format))
INLINE int slot_pitch(int op) {
  const int format = format_of(op);
  return SLOT_PITCH(format);
}

#define COLUMN_OF(op) uchar of_##op[SLOT_PITCH(LAYER_FORMAT(op))]
typedef union {
  COLUMN_OF(QKV);
  COLUMN_OF(PROJECTION);
  COLUMN_OF(UP);
  COLUMN_OF(DOWN);
  COLUMN_OF(LM_HEAD);
} SlotColumn;

#define SLOT_BYTES (8 * (int)sizeof(SlotColumn))
#define ROOM_FOR_SLOTS ((int)(227 * 1024 - 2048 - sizeof(Shared)) / SLOT_BYTES)
#define SLOTS (RING_SLOTS < STEP ? STEP : RING_SLOTS < ROOM_FOR_SLOTS ? RING_SLOTS : ROOM_FOR_SLOTS)

// A place in the ring: a slot, and whether the ring has gone round an odd number of times.
typedef struct {
  int slot;
  uint parity;
} Place;

// The place that is `slots` later, or earlier. `slots` is at most SLOTS.
INLINE Place ahead(Place p, int slots) {
  return p.slot + slots < SLOTS ? (Place){p.slot + slots, p.parity}
                                : (Place){p.slot + slots - SLOTS, p.parity ^ 1};
}
INLINE Place behind(Place p, int slots) {
  p = ahead(p, SLOTS - slots);
  return (Place){p.slot, p.parity ^ 1};
}

// Each slot has two mbarriers: `full` completes when its copies have arrived, and `empty` when all
// warps have read it.
typedef struct {
  uint memory;
  Place next;   // the producer's next slot; in another warp's lane n, the n-th after the warp's next
  uint next_at; // the offset of that warp's next slot, in bytes
  uint zero;    // always 0, but the assembler cannot know that; see take_weights
} WeightStream;

INLINE uint slot_memory(const WeightStream *s, Place p) { return s->memory + p.slot * SLOT_BYTES; }
INLINE uint full_barrier(const WeightStream *s, Place p) {
  return s->memory + SLOTS * SLOT_BYTES + p.slot * 16;
}
INLINE uint empty_barrier(const WeightStream *s, Place p) { return full_barrier(s, p) + 8; }

// The producer paces its copies, since the other warps' polls would queue behind a burst of them. Only
// PACED_SLOTS are in flight at a time, unless the producer is fewer than LEAD_SLOTS ahead of those warps:
// then up to MOST_SLOTS are. The limits are higher in the LM head, where the group no longer polls.
#define MOST_SLOTS 7
#define LEAD_SLOTS 6

INLINE void await_turn(const WeightStream *s, bool is_lm_head) {
  const Place arrived = behind(s->next, is_lm_head ? 3 : PACED_SLOTS),
              oldest = behind(s->next, min(MOST_SLOTS, SLOTS)),
              read = behind(s->next, min(is_lm_head ? MOST_SLOTS + 3 : LEAD_SLOTS, SLOTS));
  mbarrier_wait(empty_barrier(s, s->next), s->next.parity ^ 1);
  // This wait also ends once `oldest` has been read. If this warp is held up, another may fill that slot
  // again, and its `full` would then be a phase further on.
  while (!mbarrier_try_wait(full_barrier(s, oldest), oldest.parity) &&
         !mbarrier_test(empty_barrier(s, oldest), oldest.parity))
    ;
  while (!mbarrier_test(full_barrier(s, arrived), arrived.parity) &&
         !mbarrier_test(empty_barrier(s, read), read.parity))
    ;
}

// What the producer knows of a matmul. One copy of its code serves all, which spares the instruction cache.
typedef struct {
  global const uchar *weights;
  int row_bytes, row_chunks, slot_chunks, pitch, warp_chunks, slice_chunks;
  int planes[3]; // the bytes of a chunk in each
} WeightMatrix;

INLINE WeightMatrix weight_matrix(global const uchar *master, int block, int op) {
  WeightMatrix matrix;
  UNROLL
  for (int each = QKV; each <= LM_HEAD; each++) {
    const int format = format_of(each), low = CHUNK / 8 * LOW_BITS(format);
    if (each == QKV || each == op)
      matrix = (WeightMatrix){tensor_at(master, block, each, WEIGHT),
                              row_bytes(each),
                              depth_of(each) / CHUNK,
                              slot_chunks(each),
                              slot_pitch(each),
                              warp_chunks(each),
                              slice_chunks(each),
                              {low, CHUNK / 8 * FORMAT_BITS(format) - low, FORMAT_SCALE_BYTES(format)}};
  }
  return matrix;
}

INLINE void copy_columns(uint to, global const uchar *from, int bytes, const WeightMatrix *matrix,
                         uint barrier) {
  UNROLL
  for (int column = 0; column < 8; column++, to += matrix->pitch, from += matrix->row_bytes)
    copy_bytes_once(to, from, bytes, barrier);
}

// The size of so many chunks in a plane, with the padding after a row's last.
INLINE int plane_bytes(const WeightMatrix *matrix, int plane, int chunks) {
  return plane == 0 ? chunks * matrix->planes[0] : chunks * matrix->planes[plane] + 15 & ~15;
}

// Copies a tile's weights from each warp's n-th chunk on.
INLINE void fill_slot(const WeightStream *s, const WeightMatrix *matrix, int tile, int n) {
  const int chunks = min(matrix->slot_chunks * WARPS, matrix->row_chunks - n * WARPS);
  const uint full = full_barrier(s, s->next);
  if (LANE == 0)
    mbarrier_arrive_expecting(full, 8 * (plane_bytes(matrix, 0, chunks) + plane_bytes(matrix, 1, chunks) +
                                         plane_bytes(matrix, 2, chunks)));
  sync_warp();
  uint to = slot_memory(s, s->next);
  global const uchar *from = matrix->weights + (size_t)tile * (8 * matrix->row_bytes);
  UNROLL
  for (int plane = 0; plane < 3; plane++) {
    if (plane == 0 || matrix->planes[plane] > 0)
      copy_columns(to, from + n * WARPS * matrix->planes[plane], plane_bytes(matrix, plane, chunks), matrix,
                   full);
    to += matrix->slot_chunks * WARPS * matrix->planes[plane];
    from += plane_bytes(matrix, plane, matrix->row_chunks);
  }
}

INLINE void produce_matmul(WeightStream *s, int warp, const WeightMatrix *matrix, Range tiles,
                           bool is_lm_head) {
#pragma unroll 1
  for (int first = tiles.first; first < tiles.end; first += PASS_TILES) {
#pragma unroll 1
    for (int from = 0; from < matrix->warp_chunks; from += matrix->slice_chunks) {
#pragma unroll 1
      for (int tile = first; tile < min(first + PASS_TILES, tiles.end); tile++) {
#pragma unroll 1
        for (int n = from; n < min(from + matrix->slice_chunks, matrix->warp_chunks);
             n += matrix->slot_chunks) {
          if ((uint)s->next.slot % COPYING_WARPS == warp) {
            await_turn(s, is_lm_head);
            fill_slot(s, matrix, tile, n);
          }
          s->next = ahead(s->next, 1);
        }
      }
    }
  }
}

INLINE void produce_weights(WeightStream *s, int warp, global const uchar *master,
                            local const Shared *shared) {
  s->next.slot = 0;
#pragma unroll 1
  for (uint n = 0; n <= 4 * BLOCKS; n++) {
    const int op = n < 4 * BLOCKS ? QKV + n % 4 : LM_HEAD;
    const WeightMatrix matrix = weight_matrix(master, n / 4, op);
    const Range tiles = {warp_uniform(shared->tiles[op].first), warp_uniform(shared->tiles[op].end)};
    produce_matmul(s, warp, &matrix, tiles, op == LM_HEAD);
  }
}

DEFINE_LOAD_STORED8(load_local_stored8, local)

// Moves an offset in the ring on by so many slots. Below 0, an unsigned number is large.
INLINE uint offset_ahead(uint at, int slots) {
  return min(at + slots * SLOT_BYTES, at + (slots - SLOTS) * SLOT_BYTES);
}

// Reads the warp's i-th chunk of a slot. `column` is the address of the lane's.
INLINE Chunk read_slot(uint column, const Offsets *o, int op, int i) {
  const int format = format_of(op), depth = slot_chunks(op) * WARPS * CHUNK;
  if (format == F16)
    return (Chunk){load_local(column), load_local(column + 64)};
  local const uchar *row = (local const uchar *)(size_t)column;
  return (Chunk){
      dequantise8(load_local_stored8(row, format, depth, o->depth, i * WARPS * CHUNK), format),
      dequantise8(load_local_stored8(row, format, depth, o->depth, i * WARPS * CHUNK + 32), format)};
}

// Loads a step's weights from the ring. Lane n waits for the step's n-th slot, and then frees it.
INLINE void take_weights(Chunk weights[STEP], WeightStream *s, const Offsets *o, const Matmul *p, int op,
                         WeightRange step) {
  const int tile_slots = slice_chunks(op) <= slot_chunks(op) ? 1 : CEIL((uint)step.chunks, slot_chunks(op)),
            slots = step.tiles * tile_slots;
  const bool has_slot = o->lane < slots;
  while (UNLIKELY(any_polling(!mbarrier_try_wait_if(has_slot, full_barrier(s, s->next), s->next.parity))))
    ;
  const uint first = s->next_at + o->row * slot_pitch(op) + (format_of(op) == F16 ? 2 * o->depth : 0);
  uint loaded = s->zero;
  UNROLL
  for (int i = 0; i < STEP; i++) {
    const int tile = i / slice_chunks(op), n = i % slice_chunks(op),
              slot = tile * tile_slots + n / slot_chunks(op);
    if (tile >= step_tiles(op))
      break;
    // What lies past the step's end is read too, and not used: that takes fewer instructions than to leave it
    // out.
    weights[i] = read_slot(s->memory + (tile == 0 && n < slot_chunks(op) ? first : offset_ahead(first, slot)),
                           o, op, n % slot_chunks(op));
    loaded &= weights[i].first.x & weights[i].second.x;
  }
  // The arrival could overtake the loads, and TMA would then overwrite the slot before they read it. So its
  // address is made to depend on them, by adding `loaded`, which is always 0.
  if (has_slot)
    mbarrier_arrive(empty_barrier(s, s->next) + loaded);
  s->next = ahead(s->next, slots), s->next_at = offset_ahead(s->next_at, slots);
}

INLINE void prefetch_weights(global const uchar *master, int block, int op, int first,
                             local const Shared *shared) {}

// Comes once in the kernel, before a barrier of all the group's items.
INLINE void start_weight_stream(WeightStream *s, global const Plan *plan) {
  DECLARE_LOCAL(s->memory, SLOTS * (SLOT_BYTES + 16));
  s->zero = plan->row_count >> 31, s->next.slot = LANE % STEP;
  s->memory = warp_uniform(s->memory); // else the assembler would work it out again at each use
  if (ITEM < SLOTS) {
    mbarrier_init(full_barrier(s, (Place){ITEM}), 1);
    mbarrier_init(empty_barrier(s, (Place){ITEM}), WARPS);
    fence_local_proxy();
  }
}

#else

typedef int WeightStream; // it has no state

INLINE void load_chunk(StoredWeights to[2], const Offsets *o, const Matmul *p, int op, int tile, int n) {
  global const uchar *row = column_weights(p, op, tile * 8 + o->row);
  const uint at = n * WARPS * CHUNK + o->depth;
  UNROLL
  for (int second = 0; second < 2; second++) {
    if (format_of(op) == F16)
      to[second].words.lo = load_once(row + 2 * at + 64 * second);
    else
      to[second] = load_stored8(row, format_of(op), depth_of(op), at, 32 * second);
  }
}

// All loads start before the first is waited for.
INLINE void take_weights(Chunk weights[STEP], WeightStream *s, const Offsets *o, const Matmul *p, int op,
                         WeightRange step) {
  StoredWeights stored[STEP][2] = {0};
  UNROLL
  for (int i = 0; i < STEP; i++) {
    const int tile = i / slice_chunks(op), n = i % slice_chunks(op);
    if (tile < step_tiles(op) && tile < step.tiles && n < step.chunks &&
        (step.n + n) * WARPS * CHUNK + o->depth < depth_of(op))
      load_chunk(stored[i], o, p, op, step.tile + tile, step.n + n);
  }
  UNROLL
  for (int i = 0; i < STEP; i++) {
    if (i / slice_chunks(op) < step_tiles(op))
      weights[i] =
          (Chunk){dequantise8(stored[i][0], format_of(op)), dequantise8(stored[i][1], format_of(op))};
  }
}

// Prefetches the pass after the one that starts with the tile `first`, or else the next matmul's first.
INLINE void prefetch_weights(global const uchar *master, int block, int op, int first,
                             local const Shared *shared) {
  const bool more = first + PASS_TILES < shared->tiles[op].end;
  const int next_block = more || op != DOWN ? block : block + 1;
  const int next = more ? op : op != DOWN ? op + 1 : next_block < BLOCKS ? QKV : LM_HEAD;
  if (next > LM_HEAD)
    return;
  const int tile = more ? first + PASS_TILES : shared->tiles[next].first;
  prefetch_bytes(tensor_at(master, next_block, next, WEIGHT) + (size_t)tile * 8 * row_bytes(next),
                 min(PASS_TILES, shared->tiles[next].end - tile) * 8 * row_bytes(next));
}

INLINE void start_weight_stream(WeightStream *s, global const Plan *plan) {}
#endif
