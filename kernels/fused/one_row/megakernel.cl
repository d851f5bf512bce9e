// The one-row megakernel: a whole decode cycle of one stream in one launch.
//
// GROUP_COUNT groups, one for each compute unit, stay for the whole cycle. All go
// through the same phases, and each computes its own columns of every GEMV:
//
//   embed; for each block: QKV, attention, PROJECTION, UP, DOWN; LM_HEAD; select
//
// With one row, time goes to waiting: for weights, and for the previous phase. So
// a phase first starts to load its weights, which do not depend on the row, and
// only then waits for its inputs. These arrive by hand_off.h, with no barrier until
// select. This folder's gemv.h and attention.h are the two kinds of phase.
//
// A group is a CUDA thread block, of GROUP_SIZE items (threads) in WARPS warps. ITEM and
// GROUP_ID are this item's numbers. These constants come from tuning settings:
//
//   REGISTER_CHUNKS  solo_ring      chunks of weights that a warp holds in registers at once
//   PREFETCH         solo_prefetch  how many passes ahead a GEMV's weights are prefetched into L2
//   EARLY            solo_early     how many GEMVs after PROJECTION may load during attention
//   SPLITS           solo_splits    the most groups that share one head's attention; four times
//                                   as many where SPLITS_KV
#define NORM_PIECE 2 // an item holds pairs of a row, since a pair of f16 is one word of a hand-off
#include "ops/decode_attention.h"
#include "ops/embedding.h"
#include "ops/layer_norm.h"
#include "ops/qk_norm.h"
#include "ops/sampler.h"
#include "fused/one_row/hand_off.h"

#define LARGER(a, b) ((a) > (b) ? (a) : (b))
// The terms are those of one_row/gemv.h. These are macros because they size arrays.
#define TILE_PAIRS 4 // of columns in a tile
#define GROUP_TILES(columns) CEIL((columns) / 8, GROUP_COUNT)
#define MAX_WARP_CHUNKS CEIL(LARGER(LARGER(WIDTH, ATTENTION_WIDTH), INNER) / CHUNK, WARPS)

// A group's local memory.
typedef struct {
  uint inputs[MAX_WARP_CHUNKS][WARPS][CHUNK / 2] ALIGNED;    // of a GEMV, as pairs of f16
  float partial_sums[2][WARPS][REGISTER_CHUNKS * 8] ALIGNED; // of each warp, double-buffered
  // The group that computes a column of the residual stream does so in every block, and keeps it.
  float2 residual[GROUP_TILES(WIDTH) * TILE_PAIRS];
  uint qkv[3 * HEAD_SIZE / 2] ALIGNED; // this position's query, key and value, for one head
  Scratch scratch;
  union {
    TeamResults results;
    TopKScratch top_k_scratch;
  } overlay;
} Shared;

// What each item keeps in registers throughout.
typedef struct {
  global const uchar *master;
  global HandOff *hand_off;
  global Cached *kv;
  global float *logits;
  Row row;
  uint tag;             // of block 0's hand-offs; block b's is tag + b
  int buffer;           // the half of partial_sums that the latest pass used
  ArgmaxLse argmax_lse; // of the logits that the item has finished
} OneRow;

#include "fused/one_row/attention.h"
#include "fused/one_row/gemv.h"

// Starts the group's own columns of the residual stream, and sends them to QKV.
INLINE void embed(const OneRow *state, global const Plan *plan, global const int *history,
                  local Shared *shared) {
  for (int own = ITEM; own < group_tiles(DOWN) * TILE_PAIRS && has_work(DOWN); own += GROUP_SIZE) {
    const uint pair = first_tile(DOWN) * TILE_PAIRS + own;
    const float8 eight = embed8(plan_rows(plan), history, tensor_at(state->master, 0, TOKENS, WEIGHT),
                                floats_at(state->master, 0, POSITIONS, WEIGHT), pair / 4 * 8);
    const float4 four = pair & 2 ? eight.hi : eight.lo;
    shared->residual[own] = pair & 1 ? four.hi : four.lo;
    if (owns_pair(DOWN, pair))
      send_residual(state->hand_off->after_block, pair, shared->residual[own], state->tag);
  }
}

INLINE void coil(OneRow *state, int block, Grid *grid, local Shared *shared) {
  Preloaded qkv, projection, up, down;
  gemv(&qkv, state, block, QKV, grid, shared);
  timestamp(grid);

  // The last groups attend, since they are the likeliest to have no columns in a GEMV.
#pragma unroll 1
  for (uint task = GROUP_COUNT - 1 - GROUP_ID; task < HEADS * splits_of(state, block); task += GROUP_COUNT)
    attend(state, block, task % HEADS, task / HEADS, grid, shared);

  // The other groups come straight here, and load weights while attention runs.
  prefetch_vectors(state->master, block + 1);
  preload(&projection, state, block, PROJECTION);
  if (loads_early(UP))
    preload(&up, state, block, UP);
  if (loads_early(DOWN))
    preload(&down, state, block, DOWN);

  gemv(&projection, state, block, PROJECTION, grid, shared);
  gemv(&up, state, block, UP, grid, shared);
  prefetch_kv_tile(state, grid->plan, block + 1);
  gemv(&down, state, block, DOWN, grid, shared);
}

// Besides the logits, each group leaves the argmax and log-sum-exp of its own.
INLINE void logit(OneRow *state, Grid *grid, local Shared *shared) {
  Preloaded lm_head;
  gemv(&lm_head, state, BLOCKS, LM_HEAD, grid, shared);
  const ArgmaxLse own = group_argmax_lse(state->argmax_lse, &shared->scratch);
  if (ITEM == 0)
    state->hand_off->argmax_lse[GROUP_ID] = own;
}

// Merges those, so that select need not read the logits again unless it wants top-k.
INLINE ArgmaxLse gather_argmax_lse(global const HandOff *hand_off) {
  ArgmaxLse mine = no_argmax_lse();
  for (int group = ITEM; group < GROUP_COUNT; group += GROUP_SIZE)
    mine = merge_argmax_lse(mine, hand_off->argmax_lse[group]);
  return mine;
}

KERNEL void one_row_cycle(global Plan *plan, global const uchar *master, global Cached *kv,
                          global HandOff *hand_off, global float *logits, global int *history,
                          global const float *biases, global float *adjusted, global Report *report) {
  local Shared shared;
  Grid grid = join_grid(plan, report);
  timestamp(&grid);
  OneRow state = {
      master, hand_off, kv, logits, *plan_rows(plan), .tag = plan->tag, .argmax_lse = no_argmax_lse()};
  prefetch_gemv(&state, 0, QKV);
  prefetch_vectors(master, 0);

  embed(&state, plan, history, &shared);
#pragma unroll 1
  for (int block = 0; block < BLOCKS; block++)
    coil(&state, block, &grid, &shared);
  logit(&state, &grid, &shared);

  // Group 0 selects, once all logits are written.
  barrier_arrive(&grid);
  if (GROUP_ID != 0)
    return;
  const bool scans = needs_top_k(plan, 0);
  if (!last_barrier_wait(&grid, &shared.scratch))
    return;
  local TopKScratch *top_k_scratch = &shared.overlay.top_k_scratch;
  select_pick(plan, 0, logits, scans ? argmax_lse(logits, top_k_scratch) : gather_argmax_lse(hand_off),
              (Slots){history, biases, adjusted}, report, top_k_scratch, &shared.scratch);
  timestamp(&grid);
}
