// The many-row megakernel: a whole cycle of a few dozen rows in one launch. It runs
// embed, every coil, logit and select, with a barrier across all groups between phases.
//
// A matmul is cut into tasks of 16 rows by a strip of up to STRIP tiles of 8 columns.
// A group takes one task at a time. Its warps split the depth (split-K), and add up
// their sums in local memory. A warp loads REGISTER_CHUNKS chunks of weights at once,
// and the first before the barrier. All rows take decode attention, a short prompt's too.
#include "ops/decode_attention.h"
#include "ops/embedding.h"
#include "fused/grid.h"
#include "ops/layer_norm.h"
#include "ops/qk_norm.h"
#include "ops/sampler.h"

typedef struct {
  Scratch scratch;
  union {
    float parts[WARPS][STRIP][16 * 8] ALIGNED;
    TeamResults results;
    TopKScratch top_k_scratch;
  } overlay;
} Shared;

// The narrowest strip with which 32 rows need at most one task for each group.
INLINE int strip_of(int op) { return min(CEIL(columns_of(op) / 4, GROUP_COUNT), STRIP); }

// The chunks of each tile that a warp loads at once.
INLINE int chunks_at_once(int op) {
  return min(REGISTER_CHUNKS / strip_of(op), CEIL(depth_of(op) / CHUNK, WARPS));
}

INLINE int tiles_from(int op, int column) { return min(strip_of(op), (columns_of(op) - column) / 8); }

INLINE void load_chunks(Chunk weights[REGISTER_CHUNKS], const Matmul *p, int op, int column,
                        int first_chunk) {
  UNROLL
  for (int i = 0; i < REGISTER_CHUNKS; i++) {
    const int nth = i / strip_of(op), tile = i % strip_of(op), chunk = first_chunk + nth * WARPS + WARP;
    if (nth < chunks_at_once(op) && chunk < depth_of(op) / CHUNK && tile < tiles_from(op, column))
      weights[i] = load_chunk(column_weights(p, op, column + tile * 8), op, chunk);
  }
}

INLINE void multiply_chunks(float4 sums[STRIP], const Chunk weights[REGISTER_CHUNKS], const Matmul *p, int op,
                            int row, int column, int first_chunk) {
  const int depth = depth_of(op), format = format_of(op);
  Inputs upper, lower;
  UNROLL
  for (int i = 0; i < REGISTER_CHUNKS; i++) {
    const int nth = i / strip_of(op), tile = i % strip_of(op), chunk = first_chunk + nth * WARPS + WARP;
    if (nth >= chunks_at_once(op))
      continue;
    if (tile == 0) {
      global const Operand *inputs = p->inputs + min(chunk, depth / CHUNK - 1) * CHUNK;
      upper = load_inputs(inputs + min(row + LANE / 4, p->rows - 1) * depth, format);
      lower = load_inputs(inputs + min(row + LANE / 4 + 8, p->rows - 1) * depth, format);
    }
    if (chunk < depth / CHUNK && tile < tiles_from(op, column))
      sums[tile] = multiply_chunk(sums[tile], upper, lower, weights[i], format);
  }
}

// Waits for the previous phase, then computes a matmul.
INLINE void matmul(const Matmul *p, int op, Grid *grid, local Shared *shared) {
  const int strip = strip_of(op), chunks = depth_of(op) / CHUNK, step = chunks_at_once(op) * WARPS;
  const int row_tiles = max(CEIL(p->rows, 16), 1),
            tasks = CEIL(p->rows, 16) * CEIL(columns_of(op) / 8, strip);

  barrier_arrive(grid);
  if (op == DOWN)
    timestamp(grid);
  Chunk weights[REGISTER_CHUNKS];
  load_chunks(weights, p, op, GROUP_ID / row_tiles * strip * 8, 0);
  barrier_wait(grid);
  if (op == PROJECTION) // until now the group has waited for attention
    timestamp(grid);

#pragma unroll 1
  for (int task = GROUP_ID; task < tasks; task += GROUP_COUNT) {
    const int row = task % row_tiles * 16, column = task / row_tiles * strip * 8;
    const int own_row = row + ITEM % 16, own_column = column + ITEM / 16 * 8;
    const bool finishes = own_row < p->rows && ITEM / 16 < tiles_from(op, column);
    float8 vec = finishes ? initial_sums8(p, op, own_row, own_column) : 0;

    float4 sums[STRIP];
    UNROLL
    for (int tile = 0; tile < STRIP; tile++)
      sums[tile] = 0;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; chunk += step) {
      multiply_chunks(sums, weights, p, op, row, column, chunk);
      const bool more = chunk + step < chunks;
      load_chunks(weights, p, op, more ? column : (task + GROUP_COUNT) / row_tiles * strip * 8,
                  more ? chunk + step : 0);
    }
    UNROLL
    for (int tile = 0; tile < STRIP; tile++) {
      if (tile < strip) {
        ((local float2 *)shared->overlay.parts[WARP][tile])[LANE] = sums[tile].lo;
        ((local float2 *)shared->overlay.parts[WARP][tile])[LANE + 32] = sums[tile].hi;
      }
    }
    sync_group();
    if (finishes) {
      UNROLL
      for (int warp = 0; warp < WARPS; warp++)
        vec += ((local float8 *)shared->overlay.parts[warp])[ITEM];
      store_results8(p, op, own_row, own_column, vec);
    }
    sync_group();
  }
}

INLINE void grid_barrier(Grid *grid) {
  barrier_arrive(grid);
  barrier_wait(grid);
}

// Ends a phase that loads nothing ahead.
INLINE void next_phase(Grid *grid) {
  grid_barrier(grid);
  timestamp(grid);
}

INLINE void norm_rows(const Matmul *p, global Operand *normed, local Shared *shared) {
  for (int row = GROUP_ID; row < p->rows; row += GROUP_COUNT)
    norm_row(normed + row * WIDTH, 0, p->residual + row * WIDTH, p->gain, p->shift, &shared->scratch);
}

// A task is one split of some heads of a row.
INLINE void attend_rows(const DecodeAttention *a, int rows, Grid *grid, local Shared *shared) {
  const int shares = CEIL(HEADS, a->division.heads), splits = SPLITS_KV ? a->division.splits : 1;
  for (int task = GROUP_ID; task < rows * shares * splits; task += GROUP_COUNT) {
    const int row = task / splits / shares;
    attend_row(a, row, row, task / splits % shares * a->division.heads, task % splits,
               &shared->overlay.results, &shared->scratch);
    sync_group();
  }
  if (splits > 1) {
    grid_barrier(grid);
    for (int n = ITEM * GROUP_COUNT + GROUP_ID; n < rows * ATTENTION_WIDTH / 2; n += GROUP_COUNT * GROUP_SIZE)
      merge_splits(a, n / (ATTENTION_WIDTH / 2), n / (ATTENTION_WIDTH / 2), n % (ATTENTION_WIDTH / 2));
  }
}

// Completes a matmul's tensors with the work buffers that it reads and writes.
INLINE Matmul bind(Matmul p, global const Plan *plan, int rows, global const Operand *inputs,
                   global Operand *outputs, global float *residual) {
  p.plan = plan, p.rows = rows, p.inputs = inputs, p.outputs = outputs, p.residual = residual;
  return p;
}

// No pick of the plan wants a hidden state.
KERNEL void many_rows_cycle(global Plan *plan, global const uchar *master, global Cached *kv,
                            global float *residual, global Operand *normed, global Operand *queries,
                            global Operand *attended, global Operand *intermediate, global float4 *partials,
                            global float *logits, global int *history, global const float *biases,
                            global float *adjusted, global Report *report) {
  local Shared shared;
  Grid grid = join_grid(plan, report);
  const int rows = plan->row_count, picks = plan->pick_count;
  const Division division = plan->fused_attention;
  timestamp(&grid);
  // embed
  for (int row = GROUP_ID; row < rows; row += GROUP_COUNT)
    embed_row(plan, row, history, tensor_at(master, 0, TOKENS, WEIGHT),
              floats_at(master, 0, POSITIONS, WEIGHT), residual);

  Matmul lm_head = bind(layer_tensors(master, BLOCKS, LM_HEAD), plan, picks, normed, 0, residual);
  lm_head.logits = logits;
  prefetch_vectors(master, 0);

  // the coils
#pragma unroll 1
  for (int block = 0; block < BLOCKS; block++) {
    Matmul qkv = bind(layer_tensors(master, block, QKV), plan, rows, normed, queries, residual);
    const Matmul projection =
        bind(layer_tensors(master, block, PROJECTION), plan, rows, attended, 0, residual);
    const Matmul up = bind(layer_tensors(master, block, UP), plan, rows, normed, intermediate, residual);
    const Matmul down = bind(layer_tensors(master, block, DOWN), plan, rows, intermediate, 0, residual);
    qkv.kv = kv + (size_t)block * PAGE_VALUES;

    next_phase(&grid);
    norm_rows(&qkv, normed, &shared);
    matmul(&qkv, QKV, &grid, &shared);
    if (QK_NORM) {
      grid_barrier(&grid);
      norm_heads(plan, ITEM * GROUP_COUNT + GROUP_ID, GROUP_COUNT * GROUP_SIZE, queries, qkv.kv,
                 floats_at(master, block, QKV, QUERY_GAIN), floats_at(master, block, QKV, KEY_GAIN));
    }

    next_phase(&grid);
    const DecodeAttention attention = {plan,     queries,  qkv.kv,  attention_scale(block), has_window(block),
                                       division, partials, attended};
    attend_rows(&attention, rows, &grid, &shared);
    if (PARALLEL_RESIDUAL) // while the residual stream is still the block's input
      norm_rows(&up, normed, &shared);
    matmul(&projection, PROJECTION, &grid, &shared);

    prefetch_vectors(master, block + 1);
    if (PARALLEL_RESIDUAL) {
      timestamp(&grid);
    } else {
      next_phase(&grid);
      norm_rows(&up, normed, &shared);
    }
    matmul(&up, UP, &grid, &shared);
    matmul(&down, DOWN, &grid, &shared);
  }

  // logit
  next_phase(&grid);
  for (int pick = GROUP_ID; pick < picks; pick += GROUP_COUNT)
    norm_row(normed + pick * WIDTH, 0, residual + plan_picks(plan)[pick].row * WIDTH, lm_head.gain,
             lm_head.shift, &shared.scratch);
  matmul(&lm_head, LM_HEAD, &grid, &shared);

  // select
  barrier_arrive(&grid);
  if (!last_barrier_wait(&grid, &shared.scratch))
    return;
  for (int pick = GROUP_ID; pick < picks; pick += GROUP_COUNT) {
    global const float *row = logits + (size_t)pick * LOGITS;
    select_pick(plan, pick, row, argmax_lse(row, &shared.overlay.top_k_scratch),
                (Slots){history, biases, adjusted}, report, &shared.overlay.top_k_scratch, &shared.scratch);
  }
  timestamp(&grid);
}
