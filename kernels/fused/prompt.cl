// The prompt megakernel for Hopper: a persistent kernel that runs embed and every coil, for any number of
// rows. coil.cl has the shapes. The LM head and select follow as launches of their own.
//
// Each block is PHASES phases, whose order the host gives as the constants PHASE_*. A launch runs a range of
// phases, with a barrier across all groups between two. The host launches them all at once where it may fuse,
// and otherwise one by one, which needs no barrier.
//
// There is a group for each compute unit, with the producer and the consumers of ops/hopper/pipeline.h. In a
// norm each consumer warp takes a row at a time. ops/hopper/gemm.h and ops/hopper/flash_attention.h say how
// they divide their phases.
//
// It is built twice. Only the build with DECODES takes sequences that have a single row in the cycle, since
// their attention makes the assembler spill registers. The host gives the other build no cycle
// that has any.
#define NORM_BY_WARP
#define BARRIER_ITEM 256 // in a warp of the producer that has no other work
#include "fused/grid.h"
#include "ops/embedding.h"
#include "ops/hopper/decode_attention.h"
#include "ops/hopper/gemm.h"
#include "ops/hopper/flash_attention.h"
#include "ops/layer_norm.h"
#include "ops/qk_norm.h"
#include "primitives/dequantise.h"

typedef struct {
  global Plan *plan;
  global const uchar *master;
  global Cached *kv;
  global const int *history;
  global float *residual, *partials;
  global Operand *normed, *queries, *attended, *intermediate;
  global Operand *dequantised; // one block's matrices, one after another, if QUANTISED
  global TensorMap *maps;
} Buffers;

// In the last block, only the rows that a pick names matter after QKV.
INLINE bool picked_only(int block, int op) { return block == BLOCKS - 1 && op != QKV; }
INLINE int first_row(const Buffers *b, int block, int op) {
  return picked_only(block, op) ? warp_uniform(b->plan->first_picked) : 0;
}

// The index of a GEMM in the plan's tile_columns and splits.
INLINE int tiling(int block, int op) { return picked_only(block, op) * 4 + op - QKV; }
INLINE int splits_of(const Buffers *b, int block, int op) {
  return adds_residual(op) ? warp_uniform(b->plan->splits[tiling(block, op)]) : 1;
}

INLINE global Operand *inputs_of(const Buffers *b, int op) {
  return op == PROJECTION ? b->attended : op == DOWN ? b->intermediate : b->normed;
}

INLINE global Operand *dequantised_of(const Buffers *b, int op) {
  size_t offset = 0;
  UNROLL
  for (int before = QKV; before < DOWN; before++)
    offset += before < op ? (size_t)columns_of(before) * depth_of(before) : 0;
  return b->dequantised + offset;
}

// Every cycle writes the tensor maps anew, since a driver may move a buffer, and since the maps of results
// must end at the cycle's last row. Those of inputs go on for one more tile, since TMA reads stale rows
// faster than it fills a tile with zeros.
INLINE void write_maps(const Buffers *b, const Pipeline *pipeline) {
  const uint draft = staging(pipeline);
  for (int map = GROUP_ID; map < MAPS && WARP == CONSUMER_WARPS - 1; map += GROUP_COUNT) {
    const int op = map < MAP_QUERIES ? QKV + map % MAP_WEIGHTS : QKV;
    global const void *array = inputs_of(b, op);
    int matrices = 1, rows = op == LM_HEAD ? max(b->plan->pick_count, 1) : b->plan->row_count,
        columns = depth_of(op), box = TILE_ROWS;
    ulong stride = BLOCK_BYTES;
    if (map < MAP_WEIGHTS) {
      rows += TILE_ROWS;
    } else if (map == MAP_QUERIES) {
      array = b->queries, columns = ATTENTION_WIDTH, box = PAGE;
    } else if (map == MAP_KV) {
      array = b->kv, matrices = INT_MAX, stride = 2 * PAGE_VALUES, rows = 2 * KV_HEADS * PAGE,
      columns = HEAD_SIZE, box = PAGE;
    } else if (map == MAP_RESIDUAL) {
      array = b->residual, columns = WIDTH, box = 16;
    } else if (map == MAP_PARTIALS) {
      array = b->partials, rows = INT_MAX / WIDTH / 4, columns = WIDTH, box = 16;
    } else if (map == MAP_INTERMEDIATE) {
      array = b->intermediate, columns = INNER, box = 16;
    } else {
      array = QUANTISED && op != LM_HEAD ? (global const void *)dequantised_of(b, op)
                                         : tensor_at(b->master, 0, op, WEIGHT);
      matrices = BLOCKS, rows = columns_of(op), box = op == LM_HEAD ? TILE_COLUMNS : WEIGHT_BOX;
    }
    write_tensor_map(b->maps + map, draft, array, map == MAP_RESIDUAL || map == MAP_PARTIALS, matrices,
                     stride, rows, columns, box);
  }
}

// wgmma takes its weights from local memory as f16. Converting quantised ones once for a block costs far
// less than doing so in every tile of rows. QUANTISED says that the block has any; its others are only
// copied.
INLINE void dequantise_block(const Buffers *b, int block) {
  UNROLL
  for (int op = QKV; op <= DOWN; op++) {
    global const uchar *weights = tensor_at(b->master, block, op, WEIGHT);
    const uint row_vecs = depth_of(op) / 8, items = GROUP_COUNT * 2 * WARPGROUP,
               vecs = columns_of(op) * row_vecs;
#pragma unroll 1
    for (uint first = GROUP_ID * 2 * WARPGROUP + ITEM; first < vecs; first += 8 * items) {
      StoredWeights stored[8];
      UNROLL
      for (int i = 0; i < 8; i++) {
        const uint vec = min(first + i * items, vecs - 1);
        stored[i] = load_stored8(weights + (size_t)(vec / row_vecs) * row_bytes(op), format_of(op),
                                 depth_of(op), vec % row_vecs * 8, 0);
      }
      UNROLL
      for (int i = 0; i < 8; i++) {
        if (first + i * items < vecs)
          ((global uint4 *)dequantised_of(b, op))[first + i * items] = dequantise8(stored[i], format_of(op));
      }
    }
  }
}

// Every item calls this once in each phase, after all that it can do without the results
// of the phase before. The consumers have no registers to spare for the Grid, so they only meet the producer.
INLINE void await_inputs(int role, Grid *grid) {
  if (role == CONSUMER) {
    sync_group_global();
    return;
  }
  barrier_wait(grid);
  timestamp(grid, GROUP_ID == 0);
  fence_global_proxy();
}

// Writes the norm that `op` reads, with a warp for each row. It first brings the row of the residual stream
// up to date: by embedding it, or by adding the partial sums of a split-K GEMM. With block == BLOCKS, after
// the last block, it does only that.
INLINE void norm_phase(const Buffers *b, int block, int op, Grid *grid) {
  const bool embeds = FIRST_BLOCK == 0 && block == 0 && op == QKV;
  const int splits = op == UP    ? splits_of(b, block, PROJECTION)
                     : block > 0 ? splits_of(b, block - 1, DOWN)
                                 : 1;
  const int first = first_row(b, block == BLOCKS ? block - 1 : block, block == BLOCKS ? DOWN : op);
  const int rows = b->plan->row_count - first, stride = GROUP_COUNT * CONSUMER_WARPS;
  Norm norm;
  load_norm(&norm, floats_at(b->master, min(block, BLOCKS - 1), op, GAIN),
            floats_at(b->master, min(block, BLOCKS - 1), op, SHIFT));
  await_inputs(CONSUMER, grid);
#pragma unroll 1
  for (int n = GROUP_ID + WARP * GROUP_COUNT; n < rows; n += stride) {
    const int own = runs_backwards(op) ? n : rows - 1 - n, row = first + own;
    global float *residual = b->residual + row * WIDTH;
    if (n + 2 * stride < rows && !embeds) {
      for (int at = LANE * 32; at < WIDTH; at += 32 * 32)
        prefetch_line(residual + (runs_backwards(op) ? 2 : -2) * stride * WIDTH + at);
    }

    Piece x[ITEM_PIECES];
    if (embeds) {
      UNROLL
      for (int i = 0; i < ITEM_PIECES; i++)
        x[i] = embed8(plan_rows(b->plan) + row, b->history, tensor_at(b->master, 0, TOKENS, WEIGHT),
                      floats_at(b->master, 0, POSITIONS, WEIGHT), min(LANE + i * 32, WIDTH / 8 - 1) * 8);
    } else {
      load_pieces(x, residual);
    }
#pragma unroll 1
    for (int split = 1; split < splits; split++) {
      Piece partials[ITEM_PIECES];
      load_pieces(partials, b->partials + (partials_row(rows, split) + own) * WIDTH);
      UNROLL
      for (int i = 0; i < ITEM_PIECES; i++)
        x[i] += partials[i];
    }
    UNROLL
    for (int i = 0; i < ITEM_PIECES; i++) {
      if ((embeds || splits > 1) && has_piece(i, WIDTH))
        ((global Piece *)residual)[LANE + i * 32] = x[i];
    }
    if (block < BLOCKS) {
      layer_norm(x, &norm, 0);
      store_normed(b->normed + row * WIDTH, x);
    }
  }
}

// Prefetches the group's share of a matrix into L2, a phase or two before its GEMM. The role's last warp
// does it. A large matrix would be evicted before it is used.
INLINE void prefetch_matrix(int role, const Buffers *b, int block, int op) {
  const size_t bytes = (size_t)columns_of(op) * row_bytes(op), share = CEIL(bytes, GROUP_COUNT * 128) * 128;
  if (bytes <= 6 << 20 && block < BLOCKS && GROUP_ID * share < bytes &&
      WARP == (role == PRODUCER ? WARPS : CONSUMER_WARPS) - 1)
    prefetch_by_warp(tensor_at(b->master, block, op, WEIGHT) + GROUP_ID * share,
                     min(share, bytes - GROUP_ID * share));
}

// The maps are written in the cycle's first phase, so their first use comes after its barrier.
INLINE void await_maps(int role, const Buffers *b, int one, int other, bool first_use, Grid *grid) {
  const bool copies = role == PRODUCER && issues_copies();
  if (copies && !first_use) {
    prefetch_tensor_map(b->maps + one);
    prefetch_tensor_map(b->maps + other);
  }
  await_inputs(role, grid);
  if (copies && first_use) {
    acquire_tensor_map(b->maps + one);
    acquire_tensor_map(b->maps + other);
  }
}

INLINE void gemm_phase(int role, const Buffers *b, int block, int op, bool first_use, Grid *grid,
                       Pipeline *pipeline) {
  Matmul p = layer_tensors(b->master, block, op);
  p.plan = b->plan, p.rows = warp_uniform(b->plan->row_count);
  p.outputs = b->queries, p.kv = b->kv + (size_t)block * PAGE_VALUES;
  const int n = warp_uniform(b->plan->tile_columns[tiling(block, op)]);
  const Gemm g = {first_row(b, block, op), n, splits_of(b, block, op), b->maps, QUANTISED ? 0 : block};
  const GemmTasks tasks = gemm_tasks(role, &p, &g, op);
  await_maps(role, b, inputs_map(op), weights_map(op), first_use, grid);
  const bool stores_boxes = role == CONSUMER && op != QKV;
  if (stores_boxes) {
    fence_global_proxy();
    for (int map = MAP_RESIDUAL; map < MAPS && first_use; map++)
      acquire_tensor_map(b->maps + map);
  }
  gemm(role, &p, g, op, tasks, pipeline);
  if (stores_boxes) {
    WAIT_BOXES("", 0);
    fence_global_proxy();
  }
}

INLINE void attention_phase(int role, const Buffers *b, int block, bool first_use, Grid *grid,
                            Pipeline *pipeline) {
  const Attention a = {b->plan,
                       plan_tiles(b->plan),
                       warp_uniform(b->plan->tile_count),
                       first_row(b, block, PROJECTION),
                       block,
                       attention_scale(FIRST_BLOCK + block),
                       has_window(FIRST_BLOCK + block),
                       b->maps + MAP_QUERIES,
                       b->maps + MAP_KV,
                       b->attended};
  const Tile first = task_tile(&a, 0);
  const bool decodes = DECODES && role == CONSUMER && warp_uniform(b->plan->decode_row_count) > 0;
  const WarpAttention decode = {b->plan, b->kv + (size_t)block * PAGE_VALUES, a.scale, a.windowed};
  const WarpTask lanes_task = decodes ? plan_decode_attention(&decode) : (WarpTask){0};
  await_maps(role, b, MAP_QUERIES, MAP_KV, first_use, grid);
  if (decodes)
    decode_attention(decode, lanes_task, b->queries, b->attended, pipeline);
  flash_attention(role, &a, first, pipeline);
}

// `first_use` says that this launch has not run such a phase before, and so has not acquired its tensor maps.
// A prefetch comes last in its phase, since TMA would serve it before the phase's own copies. With DECODES
// none comes just before attention, whose keys and values would evict it.
INLINE void run_phase(int role, const Buffers *b, int block, int phase, bool first_use, Grid *grid,
                      Pipeline *pipeline) {
  // Quantised weights are all read in the block's first phase, so it is the next block's that are prefetched.
  const int ahead = QUANTISED ? block + 1 : block;
  switch (phase) {
  case PHASE_QKV_NORM:
  case PHASE_UP_NORM:
    if (role == PRODUCER) {
      await_inputs(role, grid);
      break;
    }
    if (block == 0 && phase == PHASE_QKV_NORM)
      write_maps(b, pipeline);
    norm_phase(b, block, phase == PHASE_QKV_NORM ? QKV : UP, grid);
    if (QUANTISED && block < BLOCKS && phase == PHASE_QKV_NORM)
      dequantise_block(b, block);
    break;
  case PHASE_QKV:
    gemm_phase(role, b, block, QKV, first_use, grid, pipeline);
    if (role == PRODUCER && !DECODES)
      prefetch_matrix(role, b, ahead, PROJECTION);
    break;
  case PHASE_QK_NORM:
    if (!QK_NORM)
      break;
    await_inputs(role, grid);
    if (role == CONSUMER)
      norm_heads(b->plan, ITEM * GROUP_COUNT + GROUP_ID, GROUP_COUNT * 2 * WARPGROUP, b->queries,
                 b->kv + (size_t)block * PAGE_VALUES, floats_at(b->master, block, QKV, QUERY_GAIN),
                 floats_at(b->master, block, QKV, KEY_GAIN));
    break;
  case PHASE_ATTENTION:
    attention_phase(role, b, block, first_use, grid, pipeline);
    if (role == (DECODES ? CONSUMER : PRODUCER))
      prefetch_matrix(role, b, ahead, DECODES ? PROJECTION : UP);
    break;
  case PHASE_UP:
    gemm_phase(role, b, block, UP, first_use, grid, pipeline);
    if (block + 1 < BLOCKS)
      prefetch_vectors(b->master, block + 1);
    break;
  default: // PHASE_PROJECTION and PHASE_DOWN; one copy of the code for both shortens the build
    gemm_phase(role, b, block, phase == PHASE_DOWN ? DOWN : PROJECTION, first_use, grid, pipeline);
    if (role == PRODUCER && phase == PHASE_DOWN) {
      prefetch_matrix(role, b, block + 1, QKV);
    } else if (role == PRODUCER) {
      if (DECODES)
        prefetch_matrix(role, b, ahead, UP);
      prefetch_matrix(role, b, ahead, DOWN);
    }
  }
}

INLINE void run_phases(int role, const Buffers *b, int first, int count, Grid grid, Pipeline *pipeline) {
  if (role == PRODUCER && first == 0) {
    prefetch_matrix(role, b, 0, QKV);
    prefetch_vectors(b->master, 0);
  }
#pragma unroll 1
  for (int at = first; at < first + count; at++) {
    if (at > first && role == PRODUCER)
      barrier_arrive(&grid);
    else if (at > first)
      sync_group_global();
    run_phase(role, b, at / PHASES, at % PHASES, at - first < PHASES, &grid, pipeline);
  }
  sync_group();
  if (role == PRODUCER)
    timestamp(&grid, GROUP_ID == 0);
}

// Runs `count` phases from `first` on, counted through all blocks. After the last block
// comes one more phase, if its DOWN was split.
KERNEL void prompt_phases(int first, int count, global Plan *plan, global const uchar *master,
                          global Cached *kv, global const int *history, global float *residual,
                          global float *partials, global Operand *normed, global Operand *queries,
                          global Operand *attended, global Operand *intermediate, global Operand *dequantised,
                          global TensorMap *maps, global Report *report, global Report *own_report) {
  Pipeline pipeline = start_pipeline();
  const Buffers b = {plan,   master,  kv,       history,      residual,    partials,
                     normed, queries, attended, intermediate, dequantised, maps};
  const Grid grid = join_grid(plan, report, own_report);
  RUN_ROLES(pipeline, run_phases(PRODUCER, &b, first, count, grid, &pipeline),
            run_phases(CONSUMER, &b, first, count, grid, &pipeline))
}
