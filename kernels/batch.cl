// A whole cycle for a few dozen rows in one launch: embed, every coil, logit,
// select, with a barrier across all groups between phases.
//
// A product is cut into tasks of 16 rows by a strip of up to STRIP tiles of 8
// columns. A group takes one task at a time; its warps share the depth, and add
// up their sums in local memory. The first weights are loaded before the barrier.
#include "attend.h"
#include "embed.h"
#include "fused.h"
#include "norm.h"
#include "select.h"

typedef struct {
  Scratch scratch;
  union {
    float parts[WARPS][STRIP][16 * 8] ALIGNED;
    Merge merge;
    Ranking ranking;
  } phase;
} Shared;

// Strips are as narrow as still gives 32 rows one task for each group.
INLINE int strip_of(int phase) { return min(CEIL(columns_of(phase) / 4, GROUPS), STRIP); }

// The chunks of each tile that a warp loads at once.
INLINE int chunks_at_once(int phase) {
  return min(RING / strip_of(phase), CEIL(depth_of(phase) / CHUNK, WARPS));
}

INLINE int tiles_from(int phase, int column) {
  return min(strip_of(phase), (columns_of(phase) - column) / 8);
}

INLINE void load_ring(Chunk ring[RING], const Product *p, int phase, int column, int first_chunk) {
  UNROLL
  for (int i = 0; i < RING; i++) {
    const int nth = i / strip_of(phase), tile = i % strip_of(phase), chunk = first_chunk + nth * WARPS + WARP;
    if (nth < chunks_at_once(phase) && chunk < depth_of(phase) / CHUNK && tile < tiles_from(phase, column))
      ring[i] = load_chunk(column_weights(p, phase, column + tile * 8), precision_of(phase), depth_of(phase),
                           chunk);
  }
}

INLINE void multiply_ring(float4 sums[STRIP], const Chunk ring[RING], const Product *p, int phase, int row,
                          int column, int first_chunk) {
  const int depth = depth_of(phase), precision = precision_of(phase);
  Inputs upper, lower;
  UNROLL
  for (int i = 0; i < RING; i++) {
    const int nth = i / strip_of(phase), tile = i % strip_of(phase), chunk = first_chunk + nth * WARPS + WARP;
    if (nth >= chunks_at_once(phase))
      continue;
    if (tile == 0) {
      global const Operand *inputs = p->inputs + min(chunk, depth / CHUNK - 1) * CHUNK;
      upper = load_inputs(inputs + min(row + LANE / 4, p->rows - 1) * depth, precision);
      lower = load_inputs(inputs + min(row + LANE / 4 + 8, p->rows - 1) * depth, precision);
    }
    if (chunk < depth / CHUNK && tile < tiles_from(phase, column))
      sums[tile] = multiply_chunk(sums[tile], upper, lower, ring[i], precision);
  }
}

// Waits for the previous phase, then computes a product.
INLINE void product(const Product *p, int phase, Grid *grid, local Shared *shared) {
  const int strip = strip_of(phase), chunks = depth_of(phase) / CHUNK, step = chunks_at_once(phase) * WARPS;
  const int bands = max(CEIL(p->rows, 16), 1), tasks = CEIL(p->rows, 16) * CEIL(columns_of(phase) / 8, strip);

  reach_barrier(grid);
  if (phase == DOWN)
    stamp(grid);
  Chunk ring[RING];
  load_ring(ring, p, phase, UNIT / bands * strip * 8, 0);
  pass_barrier(grid);
  if (phase == PROJECTION) // until now the group has waited for attention
    stamp(grid);

#pragma unroll 1
  for (int task = UNIT; task < tasks; task += GROUPS) {
    const int row = task % bands * 16, column = task / bands * strip * 8;
    const int own_row = row + ITEM % 16, own_column = column + ITEM / 16 * 8;
    const bool finishes = own_row < p->rows && ITEM / 16 < tiles_from(phase, column);
    float8 octet = finishes ? begin8(p, phase, own_row, own_column) : 0;

    float4 sums[STRIP];
    UNROLL
    for (int tile = 0; tile < STRIP; tile++)
      sums[tile] = 0;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; chunk += step) {
      multiply_ring(sums, ring, p, phase, row, column, chunk);
      const bool more = chunk + step < chunks;
      load_ring(ring, p, phase, more ? column : (task + GROUPS) / bands * strip * 8, more ? chunk + step : 0);
    }
    UNROLL
    for (int tile = 0; tile < STRIP; tile++) {
      if (tile < strip) {
        ((local float2 *)shared->phase.parts[WARP][tile])[LANE] = sums[tile].lo;
        ((local float2 *)shared->phase.parts[WARP][tile])[LANE + 32] = sums[tile].hi;
      }
    }
    meet();
    if (finishes) {
      UNROLL
      for (int warp = 0; warp < WARPS; warp++)
        octet += ((local float8 *)shared->phase.parts[warp])[ITEM];
      emit8(p, phase, own_row, own_column, octet);
    }
    meet();
  }
}

// Ends a phase that loads nothing ahead.
INLINE void next_phase(Grid *grid) {
  reach_barrier(grid);
  pass_barrier(grid);
  stamp(grid);
}

INLINE void norm_rows(const Product *p, global Operand *normed, local Shared *shared) {
  for (int row = UNIT; row < p->rows; row += GROUPS)
    norm_row(normed + row * STREAM, 0, p->sums + row * STREAM, p->gain, p->shift, &shared->scratch);
}

// A group takes as many heads of a row at once as lets all rows start together.
INLINE void attend_rows(const Product *qkv, float scale, global Operand *attended, local Shared *shared) {
  int heads = 1;
  while (heads < 4 && qkv->rows * CEIL(HEADS, heads) > GROUPS)
    heads *= 2;
  const int shares = CEIL(HEADS, heads);
  for (int task = UNIT; task < qkv->rows * shares; task += GROUPS) {
    attend_row(qkv->plan, task / shares, task % shares * heads, heads, qkv->outputs, qkv->kv, scale, attended,
               &shared->phase.merge, &shared->scratch);
    meet();
  }
}

// Completes a product's tensors with the work buffers that it reads and writes.
INLINE Product bind(Product p, global const Plan *plan, int rows, global const Operand *inputs,
                    global Operand *outputs, global float *sums) {
  p.plan = plan, p.rows = rows, p.inputs = inputs, p.outputs = outputs, p.sums = sums;
  return p;
}

// No pick of the plan wants a hidden state.
KERNEL void batch_cycle(global Plan *plan, global const uchar *master, global Cached *kv,
                        global float *residual, global Operand *normed, global Operand *queries,
                        global Operand *attended, global Operand *hidden, global float *logits,
                        global int *history, global const float *biases, global float *adjusted,
                        global Report *report) {
  local Shared shared;
  Grid grid = join_grid(plan, report);
  const int rows = plan->row_count, picks = plan->pick_count;
  stamp(&grid);
  for (int row = UNIT; row < rows; row += GROUPS)
    embed_row(plan, row, history, master + AT_TOKENS, vector_at(master, AT_POSITIONS), residual);

  const Product head = bind(tensors_of(master, BLOCKS, LOGIT), plan, picks, normed, 0, logits);
  prefetch_vectors(master, 0);

#pragma unroll 1
  for (int block = 0; block < BLOCKS; block++) {
    Product qkv = bind(tensors_of(master, block, QKV), plan, rows, normed, queries, residual);
    const Product projection = bind(tensors_of(master, block, PROJECTION), plan, rows, attended, 0, residual);
    const Product up = bind(tensors_of(master, block, UP), plan, rows, normed, hidden, residual);
    const Product down = bind(tensors_of(master, block, DOWN), plan, rows, hidden, 0, residual);
    qkv.kv = kv + (size_t)block * PAGE_VALUES;

    next_phase(&grid);
    norm_rows(&qkv, normed, &shared);
    product(&qkv, QKV, &grid, &shared);

    next_phase(&grid);
    attend_rows(&qkv, attention_scale(block), attended, &shared);
    product(&projection, PROJECTION, &grid, &shared);

    prefetch_vectors(master, block + 1);
    next_phase(&grid);
    norm_rows(&up, normed, &shared);
    product(&up, UP, &grid, &shared);
    product(&down, DOWN, &grid, &shared);
  }

  next_phase(&grid);
  for (int pick = UNIT; pick < picks; pick += GROUPS)
    norm_row(normed + pick * STREAM, 0, residual + plan_picks(plan)[pick].row * STREAM, head.gain, head.shift,
             &shared.scratch);
  product(&head, LOGIT, &grid, &shared);

  reach_barrier(&grid);
  if (!pass_last_barrier(&grid, &shared.scratch))
    return;
  for (int pick = UNIT; pick < picks; pick += GROUPS) {
    global const float *row = logits + (size_t)pick * LOGITS;
    select_pick(plan, pick, row, survey(row, &shared.phase.ranking), (Slots){history, biases, adjusted},
                report, &shared.phase.ranking, &shared.scratch);
  }
  stamp(&grid);
}
