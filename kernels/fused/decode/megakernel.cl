// The decode megakernel: a persistent kernel that runs a whole cycle of up to about a hundred rows in one
// launch. coil.cl has the shapes.
//
//   embed; for each block: QKV, attention, PROJECTION, UP, DOWN; LM_HEAD; select
//
// GROUP_COUNT groups, one for each compute unit, stay for the whole cycle. The host divides them into
// partitions. Each partition runs the whole model for up to TILE_ROWS rows of its own (data
// parallelism), and each of its groups computes some columns of every matmul (tensor parallelism).
// A group reads all its partition's inputs, so more partitions mean fewer inputs for it, and more weights.
//
// With so few rows, time goes to waiting: for weights, and for the previous phase. Weights do not depend
// on the rows, so weight_stream.h fetches them ahead. Inputs arrive by hand_off.h, with no barrier until
// select. This folder's matmul.h and attention.h are the two kinds of phase.
//
// A group is a CUDA thread block, of GROUP_SIZE items (threads) in WARPS warps. ITEM and GROUP_ID are
// this item's numbers. The kernel is built twice, and tuning settings give these constants:
//
//                   8-row build     16-row build
//   TILE_ROWS       8               16              the most rows of a partition
//   RING_SLOTS      solo_ring       batch_ring      see weight_stream.h
//   PASS_TILES      4 or 8          batch_strip     see weight_stream.h
//   EARLY           solo_early ≥ 1  solo_early = 2  see starts_early in matmul.h
//   PREFETCH_PAGES  solo_prefetch   solo_prefetch   see attention.h
#define REREAD_ITEM
#define PAGES_AT_ONCE (128 / HEAD_SIZE)
#define sync_attention_warps sync_group
#include "fused/grid.h"
#include "ops/embedding.h"
#include "ops/layer_norm.h"
#include "ops/qk_norm.h"
#include "ops/sampler.h"
#include "ops/warp_attention.h"

#include "fused/decode/hand_off.h"
#include "fused/decode/state.h"
#include "fused/decode/weight_stream.h"

// What each item keeps in registers throughout.
typedef struct {
  global const uchar *master;
  global HandOff *hand_off;
  global Cached *kv;
  global float *logits;
  int first_row, rows;              // of the partition; a group that is left over has none
  uint generation, next_generation; // of this block and the next; see generation_of
  int rank;                         // the group's number in its partition
  Offsets offsets;
  Grid grid;
  WeightStream stream;
  ArgmaxLse argmax_lse; // of the logits that the item has stored
} Decode;

INLINE global RowResults *results_at(const Decode *d, uint bytes) {
  return opaque_pointer((global uchar *)d->hand_off + opaque(bytes));
}
INLINE global Generation *present_generation(const Decode *d) {
  return (global Generation *)results_at(d, d->generation);
}

// Where a row hands over its results in the present block.
INLINE global RowResults *results_of(const Decode *d, uint row) {
  return results_at(d, d->generation + row * (uint)sizeof(RowResults));
}

// The first partition's last group has a part of every matmul.
INLINE bool times_matmuls(const Decode *d) { return GROUP_ID == d->grid.plan->partition_groups - 1; }

#include "fused/decode/attention.h"
#include "fused/decode/inputs.h"
#include "fused/decode/matmul.h"
#include "fused/decode/select.h"

// Each item embeds the values of the residual stream that it will later add to.
INLINE void embed(const Decode *d, global const int *history, local const Shared *shared) {
  const Range tiles = shared->tiles[DOWN];
  const bool has_epilogue = d->offsets.epilogue_column < PASS_TILES * 8;
#pragma unroll 1
  for (int tile = tiles.first + EPILOGUE_TILE; has_epilogue && tile < tiles.end; tile += PASS_TILES) {
    const float8 eight =
        embed8(plan_rows(d->grid.plan) + d->first_row + EPILOGUE_ROW, history,
               tensor_at(d->master, 0, TOKENS, WEIGHT), floats_at(d->master, 0, POSITIONS, WEIGHT), tile * 8);
    const float4 four = LANE & 2 ? eight.hi : eight.lo;
    store_relaxed2(results_of(d, d->first_row + EPILOGUE_ROW)->input + residual_word(tile * 8 + LANE % 4 * 2),
                   as_uint2(LANE & 1 ? four.hi : four.lo));
  }
  sync_warp();
}

// Erases the group's share of a block's buffers. `items` items divide the work, and this is the nth.
INLINE void erase_generation(const Decode *d, int block, local const Shared *shared, uint nth, uint items) {
  global Generation *generation = (global Generation *)results_at(d, generation_of(block));
  const Range tiles = shared->tiles[QKV];
  erase(generation->rows + d->first_row, d->rows * (uint)sizeof(RowResults) / 16, tiles, nth, items);
  if (splits_of(d) > 1)
    erase(generation->splits[GROUP_ID - d->rank],
          d->grid.plan->partition_groups * (TASK_HEADS * SPLIT_WORDS / 4), tiles, nth, items);
}

#if PRODUCER_ITEMS
// A fence takes as long as a hand-off. So the erasing and its fence are left to the producer's last warp,
// which synchronises with the other warps once a block.
INLINE void sync_with_erasing_warp(void) { named_sync(2, GROUP_SIZE + 32); }
INLINE void recycle(const Decode *d, int block, local const Shared *shared) { sync_with_erasing_warp(); }

INLINE void run_producer(Decode *d, local const Shared *shared) {
  const int warp = warp_uniform(WARP) - WARPS;
  if (warp < COPYING_WARPS) {
    produce_weights(&d->stream, warp, d->master, shared);
    return;
  }
#pragma unroll 1
  for (int block = 0; block < BLOCKS - 2; block++) {
    sync_with_erasing_warp();
    erase_generation(d, block, shared, LANE, 32);
    fence();
  }
}
#else
INLINE void recycle(const Decode *d, int block, local const Shared *shared) {
  fence(); // for what the last call erased; those stores are done by now, so it is quick
  erase_generation(d, block, shared, ITEM, GROUP_SIZE);
}
#endif

// A group's work in each block.
typedef struct {
  Range qkv, residual, up; // its tiles
  bool attends;
} Work;

INLINE void coil(Decode *d, int block, const Work *work, local Shared *shared) {
  d->next_generation = generation_of(block + 1);
  if (block >= 2)
    recycle(d, block - 2, shared);
  matmul(d, block, QKV, work->qkv, shared);
  if (work->attends)
    attention(d, block, shared);
  timestamp(&d->grid, GROUP_ID == 0);
  matmul(d, block, PROJECTION, work->residual, shared);
  matmul(d, block, UP, work->up, shared);
  matmul(d, block, DOWN, work->residual, shared);
  d->generation = d->next_generation;
}

INLINE void run_cycle(Decode *d, Slots slots, local Shared *shared) {
  d->offsets = offsets_of(d->first_row, d->rows, shared);
  embed(d, slots.history, shared);
  const Work work = {shared->tiles[QKV], shared->tiles[DOWN], shared->tiles[UP], plan_attention(d, shared)};
  timestamp(&d->grid, times_matmuls(d));
#pragma unroll 1
  for (int block = 0; block < BLOCKS; block++)
    coil(d, block, &work, shared);

  // logit
  matmul(d, BLOCKS, LM_HEAD, shared->tiles[LM_HEAD], shared);
  d->hand_off->argmax_lse[GROUP_ID][ITEM] = d->argmax_lse;
  if (!select_phase(d, slots, shared)) {
    d->grid.own_report->stalled = 1;
    return;
  }
  timestamp(&d->grid, GROUP_ID == 0);
#pragma unroll 1
  for (int block = max(BLOCKS - 2, 0); block <= BLOCKS; block++)
    erase_generation(d, block, shared, ITEM, GROUP_SIZE);
}

// Where an op leaves groups idle, the last take its tiles, since the first take attention's tasks.
INLINE void share_tiles(const Decode *d, local Shared *shared) {
  global const Plan *plan = d->grid.plan;
  if (ITEM >= QKV && ITEM <= LM_HEAD) {
    int tiles = 0;
    // The compiler would turn columns_of(ITEM) into a lookup table, which Oclgrind gets wrong.
    UNROLL
    for (int op = QKV; op <= LM_HEAD; op++)
      tiles += (ITEM == op) * (columns_of(op) / 8);
    const int each = plan->group_tiles[ITEM - QKV], first = tiles - (plan->partition_groups - d->rank) * each;
    shared->tiles[ITEM] = d->rows > 0 ? (Range){max(first, 0), max(first + each, 0)} : (Range){0, 0};
  }
}

// No pick of the plan wants a hidden state.
KERNEL void decode_cycle(global Plan *plan, global const uchar *master, global Cached *kv,
                         global HandOff *hand_off, global float *logits, global int *history,
                         global const float *biases, global float *adjusted, global Report *report,
                         global Report *own_report) {
  local Shared shared;
  const Grid grid = join_grid(plan, report, own_report);
  Decode d = {master, hand_off, kv, logits, .grid = grid, .argmax_lse = no_argmax_lse()};
  timestamp(&d.grid, GROUP_ID == 0);
  const uint partition_groups = plan->partition_groups;
  d.rank = GROUP_ID % partition_groups;
  d.first_row = min(GROUP_ID / (int)partition_groups * plan->partition_rows, plan->row_count);
  d.rows = min(plan->partition_rows, plan->row_count - d.first_row);
  if (ITEM < d.rows)
    shared.rows[ITEM] = plan_rows(plan)[d.first_row + ITEM];
  share_tiles(&d, &shared);
  prefetch_vectors(master, 0);
  start_weight_stream(&d.stream, plan);
  barrier(CLK_LOCAL_MEM_FENCE);

#if PRODUCER_ITEMS
  // With 12 other warps, the producer gives them most of its registers. The assembler allows that only where
  // the two branches never join again.
  if (warp_uniform(WARP) >= WARPS) {
    if (WARPS == 12)
      LOWER_REGISTERS(32);
    run_producer(&d, &shared);
    return;
  }
  if (WARPS == 12)
    RAISE_REGISTERS(160);
#endif
  run_cycle(&d, (Slots){history, biases, adjusted}, &shared);
}
