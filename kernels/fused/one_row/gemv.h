// The GEMV phases of the one-row megakernel.
//
// A GEMV's columns are cut into tiles of 8, and each group takes group_tiles
// consecutive ones. The depth is cut into chunks of 64 inputs, which the group's
// warps take in turn (split-K): warp_chunks for each warp.
//
// A warp keeps REGISTER_CHUNKS chunks of weights, 8 × 64 each, in registers. That is
// enough for pass_tiles tiles, so the group goes through its tiles in passes of that many.
// GPT-2 small on an H200 needs one pass for each GEMV of a block, and four for the LM
// head. After a pass the warps' partial sums meet in local memory, where one item
// adds up each pair of columns, applies the epilogue and sends the pair on.
//
// Nearly every instruction after the inputs have come adds to the time of a token,
// so all sizes are constants to the compiler.

INLINE int group_tiles(int op) { return GROUP_TILES(columns_of(op)); }
INLINE int warp_chunks(int op) { return CEIL(depth_of(op) / CHUNK, WARPS); }

INLINE int pass_tiles(int op) {
  const int passes = CEIL(group_tiles(op), max(REGISTER_CHUNKS / warp_chunks(op), 1));
  return CEIL(group_tiles(op), passes);
}

// Whether the warp has an n-th chunk: its 32 lanes hold that chunk's 32 pairs of inputs.
INLINE bool has_chunk(int op, int n) { return has_piece(n, depth_of(op)); }

// The last groups have no tiles where the columns run out.
INLINE bool has_work(int op) { return GROUP_ID * group_tiles(op) < columns_of(op) / 8; }

// The last group with work may have fewer tiles of its own than the others. It starts
// that much earlier, so that its loops are the same, and drops what it does not own.
INLINE uint first_tile(int op) {
  return min(GROUP_ID * group_tiles(op), columns_of(op) / 8 - group_tiles(op));
}
INLINE bool owns_pair(int op, uint pair) { return pair >= GROUP_ID * group_tiles(op) * TILE_PAIRS; }

// Most groups have nothing to do during attention. That is the time to load
// PROJECTION's weights, and those of up to EARLY more GEMVs that fit the registers too.
INLINE bool loads_early(int op) {
  int chunks = 0;
  UNROLL
  for (int each = PROJECTION; each <= DOWN; each++)
    chunks += each <= op ? group_tiles(each) * warp_chunks(each) : 0;
  return op == PROJECTION || (op <= PROJECTION + EARLY && chunks <= REGISTER_CHUNKS);
}

// Prefetches the weights of so many of the group's tiles, from its tile `from` on.
INLINE void prefetch_tiles(const Matmul *p, int op, int from, int tiles) {
  prefetch_bytes(column_weights(p, op, (first_tile(op) + from) * 8),
                 min(tiles, group_tiles(op) - from) * 8 * row_bytes(op));
}

// Prefetches the weights of the first passes of a GEMV.
INLINE void prefetch_gemv(const OneRow *state, int block, int op) {
  const Matmul p = layer_tensors(state->master, block, op);
  if (PREFETCH && has_work(op))
    prefetch_tiles(&p, op, 0, PREFETCH * pass_tiles(op));
}

// Prefetches for the GEMVs whose weights the group will load next.
INLINE void prefetch_next_gemv(const OneRow *state, int block, int op) {
  if (op == QKV) {
    UNROLL
    for (int next = PROJECTION; next <= DOWN; next++) {
      if (loads_early(next))
        prefetch_gemv(state, block, next);
    }
  } else if (op < DOWN) {
    if (!loads_early(op + 1))
      prefetch_gemv(state, block, op + 1);
  } else if (op == DOWN && block + 1 < BLOCKS) {
    prefetch_gemv(state, block + 1, QKV);
  } else if (op == DOWN) {
    prefetch_gemv(state, block, LM_HEAD);
  }
}

// Waits for the inputs, and applies the norm if the layer has one. Item n takes the
// pairs n, n + GROUP_SIZE, … of the inputs, so a warp gets whole chunks: the
// very ones that it will multiply.
INLINE void receive_inputs(const OneRow *state, const Norm *norm, int block, int op, const Grid *grid,
                           local Shared *shared) {
  global const HandOff *hand_off = state->hand_off;
  const uint tag = state->tag + block;
  uint pairs[MAX_WARP_CHUNKS];
  if (op == PROJECTION)
    RECEIVE(pairs, CEIL(ATTENTION_WIDTH / 2, GROUP_SIZE), has_piece(i, ATTENTION_WIDTH),
            hand_off->attended + ITEM + i * GROUP_SIZE, tag, grid);
  else if (op == DOWN)
    RECEIVE(pairs, CEIL(INNER / 2, GROUP_SIZE), has_piece(i, INNER),
            hand_off->intermediate + ITEM + i * GROUP_SIZE, tag, grid);
  else {
    float2 x[ITEM_PIECES];
    receive_residual(x, op == UP && !PARALLEL_RESIDUAL ? hand_off->after_attention : hand_off->after_block,
                     tag, grid);
    layer_norm(x, norm, &shared->scratch);
    UNROLL
    for (int n = 0; n < ITEM_PIECES; n++)
      pairs[n] = pack(x[n]);
  }
  UNROLL
  for (int n = 0; n < MAX_WARP_CHUNKS; n++) {
    if (n < warp_chunks(op))
      place_inputs(shared->inputs[n][WARP], pairs[n], format_of(op));
  }
  sync_warp();
}

// Applies the epilogue to the group's own-th pair of columns, and sends it to the next phase.
INLINE void send_results2(OneRow *state, int block, int op, uint own, float2 sums, local Shared *shared) {
  global HandOff *hand_off = state->hand_off;
  const uint tag = state->tag + block, pair = first_tile(op) * TILE_PAIRS + own;
  const float2 results =
      epilogue2(op, state->row.position, 2 * pair, adds_residual(op) ? sums + shared->residual[own] : sums);
  if (adds_residual(op)) {
    // DOWN's results are read by the next block, which expects its own tag.
    if (op == DOWN || !PARALLEL_RESIDUAL)
      send_residual(op == DOWN ? hand_off->after_block : hand_off->after_attention, pair, results,
                    tag + (op == DOWN));
    shared->residual[own] = results;
  } else if (op == LM_HEAD) {
    ((global float2 *)state->logits)[pair] = results;
    const ArgmaxLse both =
        merge_argmax_lse(argmax_lse_of(results.x, 2 * pair), argmax_lse_of(results.y, 2 * pair + 1));
    state->argmax_lse = merge_argmax_lse(state->argmax_lse, both);
  } else {
    send(op == UP ? hand_off->intermediate : hand_off->qkv, pair, pack(results), tag);
    if (writes_kv(op, 2 * pair) && (!QK_NORM || 2 * pair >= ATTENTION_WIDTH + KV_WIDTH))
      *(global uint *)(state->kv + kv_column_at(state->row.page + block, state->row.position, 2 * pair)) =
          pack(results);
  }
}

#define CHUNK_SLOTS LARGER(REGISTER_CHUNKS, MAX_WARP_CHUNKS) // a pass has at least one whole tile

// Loads the warp's weights for the pass that starts with the group's tile `from`.
INLINE void load_pass(Chunk chunks[CHUNK_SLOTS], const Matmul *p, int op, int from) {
  global const uchar *weights = column_weights(p, op, (first_tile(op) + from) * 8);
  UNROLL
  for (int i = 0; i < CHUNK_SLOTS; i++) {
    const int tile = i / warp_chunks(op), n = i % warp_chunks(op);
    if (tile < pass_tiles(op) && from + tile < group_tiles(op) && has_chunk(op, n))
      chunks[i] = load_chunk(weights + tile * 8 * row_bytes(op), op, WARP + n * WARPS);
  }
}

// Leaves the warp's partial sums for a pass's columns.
INLINE void multiply_pass(local float *partial_sums, const Chunk chunks[CHUNK_SLOTS], int op, int from,
                          local const Shared *shared) {
  float4 sums[REGISTER_CHUNKS];
  UNROLL
  for (int tile = 0; tile < REGISTER_CHUNKS; tile++)
    sums[tile] = 0;
  UNROLL
  for (int i = 0; i < CHUNK_SLOTS; i++) {
    const int tile = i % pass_tiles(op), n = i / pass_tiles(op);
    if (n < warp_chunks(op) && (from + tile < group_tiles(op) || group_tiles(op) % pass_tiles(op) == 0) &&
        has_chunk(op, n))
      sums[tile] =
          dot_chunk(sums[tile], shared->inputs[n][WARP], chunks[tile * warp_chunks(op) + n], format_of(op));
  }
  UNROLL
  for (int tile = 0; tile < REGISTER_CHUNKS; tile++) {
    if (tile < pass_tiles(op) && LANE % 4 == 0)
      partial_sums[tile * 8 + LANE / 4] = dot_result(sums[tile]);
  }
}

// What a GEMV loads into registers before its inputs come.
typedef struct {
  Chunk chunks[CHUNK_SLOTS];
  Norm norm;
  float2 bias;
} Preloaded;

INLINE global const float2 *own_biases(const Matmul *p, int op) {
  return (global const float2 *)p->bias + first_tile(op) * TILE_PAIRS;
}

// Starts the loads of the first pass.
INLINE void preload(Preloaded *preloaded, const OneRow *state, int block, int op) {
  const Matmul p = layer_tensors(state->master, block, op);
  *preloaded = (Preloaded){0}; // else the compiler would keep these registers live for the whole launch
  if (!has_work(op))
    return;
  load_pass(preloaded->chunks, &p, op, 0);
  if (has_tensor(op, GAIN))
    load_norm(&preloaded->norm, p.gain, p.shift);
  preloaded->bias = has_tensor(op, BIAS) && ITEM < pass_tiles(op) * TILE_PAIRS ? own_biases(&p, op)[ITEM] : 0;
}

// Adds up the warps' partial sums for the n-th pair of columns of a pass.
INLINE float2 add_warps(float2 bias, int buffer, int n, local const Shared *shared) {
  float2 sums[4] = {bias, 0, 0, 0};
  UNROLL
  for (int warp = 0; warp < WARPS; warp++)
    sums[warp % 4] += ((local const float2 *)shared->partial_sums[buffer][warp])[n];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Runs one GEMV phase. `preloaded` is filled in already if loads_early(op).
INLINE void gemv(Preloaded *preloaded, OneRow *state, int block, int op, Grid *grid, local Shared *shared) {
  const Matmul p = layer_tensors(state->master, block, op);
  const int pass = pass_tiles(op), tiles = group_tiles(op);
  if (op != PROJECTION)
    timestamp(grid);
  if (!has_work(op)) {
    prefetch_next_gemv(state, block, op);
    return;
  }
  if (op == QKV || op == LM_HEAD || !loads_early(op))
    preload(preloaded, state, block, op);
  if (tiles <= PREFETCH * pass)
    prefetch_next_gemv(state, block, op);
  receive_inputs(state, &preloaded->norm, block, op, grid, shared);
  if (op == PROJECTION) // until now the group has waited for attention
    timestamp(grid);

#pragma unroll 1
  for (int from = 0; from < tiles; from += pass) {
    const int buffer = state->buffer ^= 1, own = from * TILE_PAIRS + ITEM;
    if (PREFETCH && from + PREFETCH * pass < tiles) {
      prefetch_tiles(&p, op, from + PREFETCH * pass, pass);
      if (from + (PREFETCH + 1) * pass >= tiles)
        prefetch_next_gemv(state, block, op);
    }
    multiply_pass(shared->partial_sums[buffer][WARP], preloaded->chunks, op, from, shared);
    if (from + pass < tiles)
      load_pass(preloaded->chunks, &p, op, from + pass);
    sync_group();
    if (ITEM < pass * TILE_PAIRS && own < tiles * TILE_PAIRS &&
        owns_pair(op, first_tile(op) * TILE_PAIRS + own)) {
      const float2 sums = add_warps(preloaded->bias, buffer, ITEM, shared);
      if (!is_gated(op)) {
        send_results2(state, block, op, own, sums, shared);
      } else if (ITEM % 2 == 0) { // a word has two results, so four columns
        const float2 next =
            add_warps(has_tensor(op, BIAS) ? own_biases(&p, op)[own + 1] : 0, buffer, ITEM + 1, shared);
        send(state->hand_off->intermediate, (first_tile(op) * TILE_PAIRS + own) / 2,
             pack((float2)(epilogue2(op, 0, 0, sums).x, epilogue2(op, 0, 0, next).x)), state->tag + block);
      }
    }
    if (has_tensor(op, BIAS) && ITEM < pass * TILE_PAIRS && own + pass * TILE_PAIRS < tiles * TILE_PAIRS)
      preloaded->bias = own_biases(&p, op)[own + pass * TILE_PAIRS];
  }
}
