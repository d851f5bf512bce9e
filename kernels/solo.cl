// A whole cycle for one row in one launch: embed, every coil, logit, select.
//
// With one row, time goes to waiting: for weights, and for the previous phase.
// So every phase first starts to load what does not depend on the row, and only
// then waits for its mail.
//
// A product's columns are dealt to the groups in tiles of 8, and a group's
// chunks of those tiles to its warps. The group that computes a column of the
// residual stream does so in every block, and keeps it. Attention gives a group
// to each head, or up to SPLITS of them once the context is long.
#include "attend.h"
#include "embed.h"
#include "select.h"
#include "solo_inputs.h"

#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define DEEPEST LARGER(LARGER(STREAM, ATTENDED), INNER)
#define SHARE(columns) CEIL((columns) / 8, GROUPS) // tiles for each group
#define ROUND(columns) (SHARE(columns) < WARPS ? SHARE(columns) : WARPS) // at once: a warp finishes each
#define PARTS(columns, depth) (ROUND(columns) * (depth) / CHUNK)
#define MOST_PARTS                                                                                           \
  LARGER(PARTS(LARGER(LARGER(3 * ATTENDED, INNER), LOGITS), STREAM), PARTS(STREAM, LARGER(ATTENDED, INNER)))

typedef struct {
  float stream[SHARE(STREAM) * 8] ALIGNED; // the group's own columns
  Operand inputs[DEEPEST] ALIGNED;
  uint qkv[3][HEAD / 2] ALIGNED;
  Scratch scratch;
  union {
    float2 parts[4][MOST_PARTS + 1]; // [pair of columns][tile × chunks + chunk]
    Merge merge;
    Ranking ranking;
  } phase;
} Shared;

typedef struct {
  global const uchar *master;
  global Mail *mail;
  global Cached *kv;
  global float *logits;
  Row row;
  int splits;
  uint tag; // of block 0
} Solo;

INLINE int first_tile(int phase) { return UNIT * SHARE(columns_of(phase)); }

INLINE int own_tiles(int phase) {
  return clamp(columns_of(phase) / 8 - first_tile(phase), 0, SHARE(columns_of(phase)));
}

// Asks for the weights of the round that starts with the group's tile `from`.
INLINE void prefetch_round(const Solo *solo, int block, int phase, int from) {
  const int tiles = min(own_tiles(phase) - from, ROUND(columns_of(phase)));
  const Product p = tensors_of(solo->master, block, phase);
  if (PREFETCH)
    prefetch_bytes(column_weights(&p, phase, (first_tile(phase) + from) * 8), tiles * 8 * pitch_of(phase));
}

INLINE void prefetch_next(const Solo *solo, int block, int phase, int from) {
  if (from + ROUND(columns_of(phase)) < SHARE(columns_of(phase)))
    prefetch_round(solo, block, phase, from + ROUND(columns_of(phase)));
  else if (phase < DOWN)
    prefetch_round(solo, block, phase + 1, 0);
  else if (phase == DOWN && block + 1 < BLOCKS)
    prefetch_round(solo, block + 1, QKV, 0);
  else if (phase == DOWN)
    prefetch_round(solo, block, LOGIT, 0);
}

INLINE void receive_inputs(const Solo *solo, const Product *p, int block, int phase, Grid *grid,
                           local Shared *shared) {
  const bool busy = own_tiles(phase) > 0;
  global const Mail *mail = solo->mail;
  if (phase == PROJECTION)
    receive_attended(shared->inputs, solo->splits, busy, mail, solo->tag + block, grid);
  else if (phase == DOWN)
    receive_hidden(shared->inputs, busy, mail, solo->tag + block, grid);
  else
    receive_stream(shared->inputs, p, busy, mail, phase == UP ? mail->projected : mail->stream,
                   solo->tag + block, grid, &shared->scratch);
}

// Delivers the finished sums of two columns.
INLINE void emit2(const Solo *solo, int block, int phase, int column, float2 sums, local Shared *shared) {
  global Mail *mail = solo->mail;
  const uint tag = solo->tag + block;
  if (joins_stream(phase)) {
    local float2 *own = (local float2 *)(shared->stream + column - first_tile(phase) * 8);
    sums += *own;
    send_stream(phase == DOWN ? mail->stream : mail->projected, column, sums, tag + (phase == DOWN));
    *own = sums;
  } else if (phase == UP) {
    send(mail->hidden, column / 2, pack(activate2(sums)), tag);
  } else if (phase == LOGIT) {
    *(global float2 *)(solo->logits + column) = select(sums, (float2)ABSENT, column + (int2)(0, 1) >= VOCAB);
  } else {
    send(mail->qkv, column / 2, pack(sums), tag);
    if (column >= ATTENDED)
      *(global uint *)(solo->kv + kv_column_at(solo->row.page + block, solo->row.position, column)) = pack(sums);
  }
}

// One round of a product: the group's tiles from `from` on. A part is one chunk
// of one tile. Each warp keeps RING parts' weights on their way.
INLINE void product_round(const Solo *solo, int block, int phase, int from, Grid *grid, local Shared *shared) {
  const int depth = depth_of(phase), precision = precision_of(phase), round = ROUND(columns_of(phase));
  const uint chunks = depth / CHUNK;
  const int most_parts = round * chunks, tiles = clamp(own_tiles(phase) - from, 0, round), parts = tiles * chunks;
  const int first_column = (first_tile(phase) + from) * 8, column = first_column + TEAM * 2;
  const Product p = tensors_of(solo->master, block, phase);
  global const uchar *weights = column_weights(&p, phase, first_column);

  Chunk ring[RING];
  UNROLL for (int i = 0; i < RING; i++) {
    const int part = WARP + i * WARPS;
    if (i * WARPS < most_parts && part < parts)
      ring[i] = load_chunk(weights + part / chunks * 8 * pitch_of(phase), precision, depth, part % chunks);
  }
  const float2 bias = phase != LOGIT && WARP < tiles ? *(global const float2 *)(p.bias + column) : 0;
  prefetch_next(solo, block, phase, from);

  if (from == 0) {
    receive_inputs(solo, &p, block, phase, grid, shared);
    stamp(grid);
  }
  meet();

#pragma unroll 1
  for (int base = 0; base < most_parts; base += RING * WARPS) {
    UNROLL for (int i = 0; i < RING; i++) {
      const int part = base + WARP + i * WARPS, next = part + RING * WARPS;
      if (i * WARPS >= most_parts || part >= parts)
        continue;
      const Inputs x = local_inputs(shared->inputs + part % chunks * CHUNK, precision);
      const float4 sums = multiply_chunk(0, x, x, ring[i], precision); // all 16 rows are the one
      if ((RING + i) * WARPS < most_parts && next < parts)
        ring[i] = load_chunk(weights + next / chunks * 8 * pitch_of(phase), precision, depth, next % chunks);
      if (LANE < 4)
        shared->phase.parts[LANE][part] = sums.xy;
    }
  }
  meet();

  float2 sums = 0;
  UNROLL for (int chunk = 0; chunk < DEEPEST / CHUNK; chunk += 8) {
    if (chunk < chunks && chunk + TEAM_LANE < chunks && WARP < tiles)
      sums += shared->phase.parts[TEAM % 4][WARP * chunks + chunk + TEAM_LANE];
  }
  sums = lanes_sum((float4)(sums, 0, 0), 8, &shared->scratch).xy;
  if (TEAM_LANE == 0 && WARP < tiles)
    emit2(solo, block, phase, column, sums + bias, shared);
}

INLINE void product(const Solo *solo, int block, int phase, Grid *grid, local Shared *shared) {
  product_round(solo, block, phase, 0, grid, shared);
#pragma unroll 1
  for (int from = WARPS; from < SHARE(columns_of(phase)); from += WARPS)
    product_round(solo, block, phase, from, grid, shared);
}

// Puts this position's key and value, which the cache may not show yet, into a sweep.
INLINE void complete_sweep(Sweep *sweep, int first, int last, local const Shared *shared) {
  UNROLL for (int i = 0; i < OCTETS; i++) {
    const uint4 key = ((local const uint4 *)shared->qkv[1])[i * 8 + TEAM_LANE];
    const uint4 value = ((local const uint4 *)shared->qkv[2])[i * 8 + TEAM_LANE];
    UNROLL for (int n = 0; n < 4; n++) {
      if (first + n * TEAMS >= last) {
        sweep->keys[n][i] = key;
        sweep->values[n][i] = value;
      }
    }
  }
}

#define QKV_LETTERS CEIL(3 * HEAD / 2, GROUP)

// Attends for one split of one head, if `task` names one.
INLINE void attend(const Solo *solo, int block, int task, Grid *grid, local Shared *shared) {
  const int head = task % HEADS, split = task / HEADS, last = solo->row.position;
  const bool busy = split < solo->splits;
  const uint tag = solo->tag + block;
  global Mail *mail = solo->mail;
  global const int *pages = plan_at(grid->plan, solo->row.pages);
  global const Cached *kv = solo->kv + (size_t)block * PAGE_VALUES;

  Sweep sweep;
  int base = busy ? split * 4 * TEAMS : last + 1;
  if (busy)
    load_sweep(&sweep, kv, pages, head, base + TEAM, TEAMS, last);

  int words[QKV_LETTERS];
  UNROLL for (int i = 0; i < QKV_LETTERS; i++) {
    const int pair = ITEM + i * GROUP, side = pair / (HEAD / 2);
    words[i] = busy && side < 3 ? LETTER(mail->qkv, (side * HEADS + head) * (HEAD / 2) + pair % (HEAD / 2))
                                : NO_LETTER;
  }
  RECEIVE(words, QKV_LETTERS, mail, tag, grid);
  UNROLL for (int i = 0; i < QKV_LETTERS; i++) {
    if (ITEM + i * GROUP < 3 * HEAD / 2)
      ((local uint *)shared->qkv)[ITEM + i * GROUP] = words[i];
  }
  meet();

  float8 query[OCTETS];
  UNROLL for (int i = 0; i < OCTETS; i++) query[i] = widen8(((local const uint4 *)shared->qkv)[i * 8 + TEAM_LANE]);
  Running running = start_running();
  while (base <= last) {
    Sweep present = sweep;
    const int first = base + TEAM;
    base += solo->splits * 4 * TEAMS;
    if (base <= last)
      load_sweep(&sweep, kv, pages, head, base + TEAM, TEAMS, last);
    complete_sweep(&present, first, last, shared);
    absorb_sweep(&running, &present, query, attention_scale(block), first, TEAMS, last, &shared->scratch);
  }
  share_running(&running, &shared->phase.merge);

  for (int first_pair = 0; busy && first_pair < HEAD / 2; first_pair += TEAMS) {
    const int pair = first_pair + TEAM;
    const float4 merged = merge_pair(&shared->phase.merge, 0, TEAMS, min(pair, HEAD / 2 - 1), &shared->scratch);
    if (TEAM_LANE == 0 && pair < HEAD / 2)
      send(mail->attended[split], head * (HEAD / 2) + pair, pack(merged.xy), tag);
    if (TEAM_LANE == 0 && pair == 0)
      send(mail->log_mass[split], head, as_uint(merged.z), tag);
  }
}

// Starts the group's own columns of the residual stream.
INLINE void embed_own(const Solo *solo, global const Plan *plan, global const int *history, local Shared *shared) {
  for (int tile = ITEM; tile < own_tiles(DOWN); tile += GROUP) {
    const int column = (first_tile(DOWN) + tile) * 8;
    const float8 x =
        embed8(plan_rows(plan), history, solo->master + AT_TOKENS, vector_at(solo->master, AT_POSITIONS), column);
    send_stream(solo->mail->stream, column, x.s01, solo->tag);
    send_stream(solo->mail->stream, column + 2, x.s23, solo->tag);
    send_stream(solo->mail->stream, column + 4, x.s45, solo->tag);
    send_stream(solo->mail->stream, column + 6, x.s67, solo->tag);
    ((local float8 *)shared->stream)[tile] = x;
  }
}

KERNEL void solo_cycle(global Plan *plan, global const uchar *master, global Cached *kv, global Mail *mail,
                       global float *logits, global int *history, global const float *biases,
                       global float *adjusted, global Report *report) {
  local Shared shared;
  Grid grid = join_grid(plan, report);
  stamp(&grid);
  Solo solo = {master, mail, kv, logits, *plan_rows(plan), .tag = plan->tag};
  prefetch_round(&solo, 0, QKV, 0);
  solo.splits = min(CEIL(solo.row.position + 1, 4 * TEAMS), SPLITS);
  embed_own(&solo, plan, history, &shared);

#pragma unroll 1
  for (int block = 0; block < BLOCKS; block++) {
    product(&solo, block, QKV, &grid, &shared);
    stamp(&grid);
    // The last groups attend, since they have the least share in the products.
    for (int task = 0; task < HEADS * SPLITS; task += GROUPS)
      attend(&solo, block, task + GROUPS - 1 - UNIT, &grid, &shared);
    product(&solo, block, PROJECTION, &grid, &shared);
    product(&solo, block, UP, &grid, &shared);
    product(&solo, block, DOWN, &grid, &shared);
  }
  product(&solo, BLOCKS, LOGIT, &grid, &shared);

  reach_barrier(&grid);
  if (UNIT != 0)
    return;
  pass_barrier(&grid);
  stamp(&grid);
  select_pick(plan, 0, logits, (Slots){history, biases, adjusted}, report, &shared.phase.ranking, &shared.scratch);
  stamp(&grid);
}
