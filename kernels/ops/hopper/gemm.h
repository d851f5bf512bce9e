// Persistent, warp-specialised GEMM for Hopper, by wgmma and TMA. See pipeline.h.
//
// The GROUP_COUNT groups take tiles of TILE_ROWS × n results in turn. Inputs and f16 weights
// pass through the pipeline 64 deep at a time, and the producer runs on into the next
// tile. The consumers share the work in one of two ways, named as in CUTLASS:
//
//   PING_PONG    Each takes every other tile, so that one's epilogue runs during the
//                other's MMAs. This is for many tiles to a group.
//   cooperative  Each takes half the rows of every tile. This is for about one tile to a
//                group, so the host fits n to the cycle, and may split the depth too
//                (split-K). All splits but the first then leave their sums in `partials`.
#include "ops/epilogue.h"
#include "ops/hopper/pipeline.h"

#define READERS (PING_PONG ? 1 : 2)        // consumers that work on one tile
#define M_TILES (TILE_ROWS / 64 / READERS) // wgmmas of 64 rows that each of them issues
#define BAND 16                            // of row tiles, whose inputs stay in L2 while the weights pass

// One run of a GEMM: a Matmul's rows from first_row on, in tiles of n columns.
typedef struct {
  int first_row, n, splits;
  global const TensorMap *inputs, *weights;
  int block;              // which of the weights' matrices
  global float *partials; // [split − 1][row − first_row][WIDTH]
} Gemm;

typedef struct {
  int row, column, split, first_step, end_step;
} GemmTask;

INLINE int row_tiles(const Matmul *p, const Gemm *g) { return CEIL(p->rows - g->first_row, TILE_ROWS); }
INLINE int gemm_tasks(const Matmul *p, const Gemm *g, int op) {
  return row_tiles(p, g) * CEIL(columns_of(op), g->n) * g->splits;
}

// A phase starts with the rows that the one before it wrote last, which are still in L2.
INLINE bool runs_backwards(int op) { return op == QKV || op == DOWN; }

INLINE GemmTask gemm_task(const Matmul *p, const Gemm *g, int op, uint index) {
  const uint across = CEIL(columns_of(op), g->n), steps = depth_of(op) / 64;
  const uint band = index / (BAND * across * g->splits), in_band = index % (BAND * across * g->splits);
  const uint height = min(BAND, row_tiles(p, g) - (int)band * BAND), down = band * BAND + in_band % height;
  const uint split = in_band / height / across;
  return (GemmTask){g->first_row + (runs_backwards(op) ? row_tiles(p, g) - 1 - down : down) * TILE_ROWS,
                    in_band / height % across * g->n, split, steps * split / g->splits,
                    steps * (split + 1) / g->splits};
}

// Lane 0 copies the inputs, and each further lane a box of WEIGHT_BOX rows of weights.
INLINE void produce_gemm(const Matmul *p, const Gemm *g, int op, Pipeline *pipeline) {
  const int box = (LANE - 1) * WEIGHT_BOX;
  for (int index = get_group_id(0); index < gemm_tasks(p, g, op); index += GROUP_COUNT) {
    const GemmTask task = gemm_task(p, g, op, index);
#pragma unroll 1
    for (int step = task.first_step; step < task.end_step; step++) {
      const uint stage = fill_stage(pipeline, (TILE_ROWS + g->n) * 128);
      const uint buffer = stage_buffer(pipeline, stage), full = full_barrier(pipeline, stage);
      if (LANE == 0)
        copy_box(buffer, g->inputs, 0, task.row, step * 64, full);
      else if (box < g->n)
        copy_box(buffer + (TILE_ROWS + box) * 128, g->weights, g->block, task.column + box, step * 64, full);
    }
  }
}

// A loop over `i` up to n / per. The compiler unrolls only a loop whose bound it knows
// before inlining, and `sums` stay in registers only if it does.
#define FOR_COLUMNS(i, per, step, n)                 \
  UNROLL                                             \
  for (int i = 0; i < TILE_COLUMNS / per; i += step) \
    if (i < (n) / per)

INLINE void pin_sums(float *sums, int n) {
  FOR_COLUMNS (i, 32, 1, n)
    PIN(sums + i * 16, 16);
}

// Whether 32 columns of a tile exist. Mostly the compiler knows.
INLINE bool has_columns(const Gemm *g, int op, int column) {
  return columns_of(op) % g->n == 0 || column < columns_of(op);
}

// In what follows, a lane has the sums of `row` and of the row 8 below it.

INLINE void start_sums(float *sums, const Matmul *p, const Gemm *g, int op, const GemmTask *task, int row) {
  FOR_COLUMNS (i, 2, 2, g->n) {
    // What lies outside the matrix reads something inside it, and is never stored.
    const int column = has_columns(g, op, task->column + i / 16 * 32) ? task->column + i / 4 * 8 : 0;
    const float2 initial = initial_sums2(p, op, min(row + i % 4 * 4, p->rows - 1), column + LANE % 4 * 2);
    sums[i] = initial.x, sums[i + 1] = initial.y;
  }
}

INLINE void store_floats(const float *sums, const Matmul *p, const Gemm *g, int op, const GemmTask *task,
                         int row) {
  global float *to =
      task->split == 0 ? p->residual
                       : g->partials + ((task->split - 1) * (p->rows - g->first_row) - g->first_row) * WIDTH;
  to += row * WIDTH + task->column + LANE % 4 * 2;
  FOR_COLUMNS (i, 2, 2, g->n) {
    if (row + i % 4 * 4 < p->rows && has_columns(g, op, task->column + i / 16 * 32))
      *(global float2 *)(to + i % 4 * 4 * WIDTH + i / 4 * 8) = (float2)(sums[i], sums[i + 1]);
  }
}

// `places` has page × PAGE + position % PAGE of the lane's two rows, for QKV.
INLINE void store_halves(const float *sums, const Matmul *p, const Gemm *g, int op, const GemmTask *task,
                         int row, uint2 places, const Pipeline *pipeline) {
  FOR_COLUMNS (i, 16, 1, g->n) {
    const int lower = i % 2, first = task->column + i / 2 * 32, column = first + LANE % 4 * 8;
    uint pairs[4];
    UNROLL
    for (int j = 0; j < 4; j++) {
      const float *pair = sums + i / 2 * 16 + j * 4 + lower * 2;
      pairs[j] = pack(epilogue2(op, first + j * 8 + LANE % 4 * 2, (float2)(pair[0], pair[1])));
    }
    const uint4 results = gather_columns(pipeline, lower, (uint4)(pairs[0], pairs[1], pairs[2], pairs[3]));
    const uint place = lower ? places.y : places.x;
    global ushort *to = writes_kv(op, first) ? p->kv + kv_column_at(place / PAGE, place % PAGE, column)
                                             : output_at(p, op, row + 8 * lower, column);
    if (row + 8 * lower < p->rows && has_columns(g, op, first))
      *(global uint4 *)to = results;
  }
}

// Reduces a tile's logits to one LogitStats for each row.
INLINE void store_stats(float *sums, const Matmul *p, const Gemm *g, const GemmTask *task, int row) {
  const int first = task->column + LANE % 4 * 2;
  FOR_COLUMNS (i, 2, 2, g->n) {
    const float2 logits = epilogue2(LOGIT_STATS, first + i / 4 * 8, (float2)(sums[i], sums[i + 1]));
    sums[i] = logits.x, sums[i + 1] = logits.y;
  }
  float2 maximum = MASKED;
  FOR_COLUMNS (i, 2, 4, g->n)
    maximum = fmax(maximum, fmax((float2)(sums[i], sums[i + 2]), (float2)(sums[i + 1], sums[i + 3])));
  maximum = lanes_max(maximum, 4, 0);
  UNROLL
  for (int lower = 0; lower < 2; lower++) {
    const int r = row + 8 * lower, target = p->picks[min(r, p->rows - 1)].target;
    const float target_logit = p->target_logits[min(r, p->rows - 1)],
                row_maximum = lower ? maximum.y : maximum.x;
    float4 exp_sums = 0;
    FOR_COLUMNS (i, 32, 1, g->n) {
      const float *s = sums + i * 16 + lower * 2;
      exp_sums +=
          exp_sums8((float8)(s[0], s[1], s[4], s[5], s[8], s[9], s[12], s[13]),
                    i * 32 + (int8)(0, 1, 8, 9, 16, 17, 24, 25), row_maximum, target - first, target_logit);
    }
    exp_sums = lanes_sum(exp_sums, 4, 0);
    if (LANE % 4 == 0 && r < p->rows)
      p->stats[(size_t)r * CEIL(LOGITS, g->n) + task->column / g->n] = stats_of(row_maximum, exp_sums);
  }
}

INLINE uint kv_place(const Matmul *p, int row) {
  global const Row *r = plan_rows(p->plan) + min(row, p->rows - 1);
  return r->page * PAGE + r->position % PAGE;
}

// The main loop. It keeps one step's wgmmas running while it waits for the next buffer.
INLINE void multiply_tile(float sums[M_TILES][TILE_COLUMNS / 2], int n, int steps, int tile_row,
                          bool passes_turn, Pipeline *pipeline) {
  UNROLL
  for (int m = 0; m < M_TILES; m++)
    pin_sums(sums[m], n);
  int step = 0;
#pragma unroll 1
  do { // a path around the loop would make the assembler serialise the wgmmas
    const uint stage = await_stage(pipeline);
    const ulong buffer = describe(stage_buffer(pipeline, stage));
    wgmma_begin();
    UNROLL
    for (int k = 0; k < 4; k++) {
      UNROLL
      for (int m = 0; m < M_TILES; m++)
        wgmma(sums[m], n, further(buffer, (tile_row + m * 64) * 128 + k * 32),
              further(buffer, TILE_ROWS * 128 + k * 32));
    }
    wgmma_commit();
    WGMMA_WAIT(1);
    if (step > 0)
      release_stage(pipeline, stage - 1, READERS);
  } while (++step < steps);
  if (passes_turn)
    named_arrive(TURN_BARRIER + 1 - pipeline->warpgroup, 2 * WARPGROUP);
  WGMMA_WAIT(0);
  release_stage(pipeline, pipeline->passed - 1, READERS);
  UNROLL
  for (int m = 0; m < M_TILES; m++)
    pin_sums(sums[m], n);
}

INLINE void consume_gemm(const Matmul *p, const Gemm *g, int op, Pipeline *pipeline) {
  const int tasks = gemm_tasks(p, g, op), tile_row = PING_PONG ? 0 : pipeline->warpgroup * M_TILES * 64;
#pragma unroll 1
  for (int index = get_group_id(0), turn = 0; index < tasks; index += GROUP_COUNT, turn++) {
    if (PING_PONG && turn % 2 != pipeline->warpgroup) {
      pipeline->passed += depth_of(op) / 64;
      continue;
    }
    const GemmTask task = gemm_task(p, g, op, index);
    const int row = task.row + tile_row + WARP % 4 * 16 + LANE / 4;

    float sums[M_TILES][TILE_COLUMNS / 2];
    uint2 places[M_TILES];
    UNROLL
    for (int m = 0; m < M_TILES; m++) {
      FOR_COLUMNS (i, 2, 1, g->n)
        sums[m][i] = 0;
      if (task.split == 0)
        start_sums(sums[m], p, g, op, &task, row + m * 64);
      places[m] = op == QKV ? (uint2)(kv_place(p, row + m * 64), kv_place(p, row + m * 64 + 8)) : 0;
    }

    // An mbarrier tells only its present phase from the last, so a consumer may not wait
    // for its buffers before the other has had all of its own.
    if (PING_PONG && turn > 0)
      named_sync(TURN_BARRIER + pipeline->warpgroup, 2 * WARPGROUP);
    multiply_tile(sums, g->n, task.end_step - task.first_step, tile_row,
                  PING_PONG && index + GROUP_COUNT < tasks, pipeline);

    UNROLL
    for (int m = 0; m < M_TILES; m++) {
      if (op == LOGIT_STATS)
        store_stats(sums[m], p, g, &task, row + m * 64);
      else if (adds_residual(op))
        store_floats(sums[m], p, g, op, &task, row + m * 64);
      else
        store_halves(sums[m], p, g, op, &task, row + m * 64, places[m], pipeline);
    }
  }
}

// g.n sizes a consumer's registers, so its code is compiled once for each value.
#define CONSUME_IF(columns)            \
  else if (g.n == columns) {           \
    g.n = columns;                     \
    consume_gemm(p, &g, op, pipeline); \
  }

INLINE void gemm(int role, const Matmul *p, Gemm g, int op, Pipeline *pipeline) {
  if (role == PRODUCER) {
    if (issues_copies())
      produce_gemm(p, &g, op, pipeline);
  }
  TILE_WIDTHS(CONSUME_IF)
}
