// The matmul phases of the decode megakernel: a skinny GEMM with split-K, by mma.sync. The shapes are
// those of ops/matmul.h, with up to TILE_ROWS rows.
//
// weight_stream.h says how the work is cut, and inputs.h how a warp gets its inputs. After a pass the warps'
// partial sums meet in local memory, where one item takes each pair of columns: it adds the sums up, applies
// the epilogue and hands the pair to the next phase.
//
// Nearly every instruction here adds to the time of a token, those after the inputs have come most of all. So
// all that does not depend on them comes first, such as dequantising the first step of weights into
// registers.

// What an item's epilogue reads, and where it stores. A gated MLP makes one f16 of two columns, so to fill a
// word every other item takes four columns.
typedef struct {
  float4 bias;
  float2 residual;
  int position, page; // of its row, for QKV
  global uint *to;
} EpilogueInputs;

INLINE void load_epilogue_inputs(EpilogueInputs *e, const Decode *d, const Matmul *p, int op, uint column,
                                 local const Shared *shared) {
  if (has_tensor(op, BIAS) && is_gated(op))
    e->bias = *(global const float4 *)(p->bias + column);
  else if (has_tensor(op, BIAS))
    e->bias.xy = *(global const float2 *)(p->bias + column);
  const uint row = d->offsets.epilogue_row;
  if (adds_residual(op)) { // this same item stored it, so there is no need to poll
    const uint at = row + 4 * residual_word(column);
    global RowResults *own = results_at(d, d->generation + at);
    e->residual = as_float2(load_relaxed2(op == DOWN ? own->after_attention : own->input));
    e->to = op == DOWN ? results_at(d, d->next_generation + at)->input : own->after_attention;
  } else if (op == UP) {
    e->to =
        results_at(d, d->generation + row + 4 * swapped_word(column / (is_gated(op) ? 4 : 2)))->intermediate;
  } else if (op == QKV) {
    e->position = shared->rows[EPILOGUE_ROW].position, e->page = shared->rows[EPILOGUE_ROW].page;
    e->to = results_at(d, d->generation + row + 2 * column)->qkv[0];
  } else {
    e->to = (global uint *)(d->logits + (size_t)(d->first_row + EPILOGUE_ROW) * LOGITS + column);
  }
}

INLINE float2 add_warps(local const float2 *first) {
  float2 sums[4];
  UNROLL
  for (int warp = 0; warp < WARPS; warp++)
    sums[warp % 4] = warp < 4 ? first[warp * PASS_SUMS] : sums[warp % 4] + first[warp * PASS_SUMS];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Applies the epilogue to a pair of columns, and sends it to the next phase.
INLINE void store_pair(Decode *d, int block, int op, uint column, const EpilogueInputs *e) {
  float2 results = add_warps(d->offsets.epilogue_sums);
  if (has_tensor(op, BIAS) || adds_residual(op))
    results += adds_residual(op) ? e->bias.xy + e->residual : e->bias.xy;
  results = epilogue2(op, e->position, column, results);
  if (adds_residual(op)) {
    store_relaxed2(e->to, as_uint2(results));
  } else if (op == LM_HEAD) {
    *(global float2 *)e->to = results;
    d->argmax_lse = merge_argmax_lse(d->argmax_lse, merge_argmax_lse(argmax_lse_of(results.x, column),
                                                                     argmax_lse_of(results.y, column + 1)));
  } else if (is_gated(op)) {
    const float2 next = epilogue2(op, 0, 0, add_warps(d->offsets.epilogue_sums + 1) + e->bias.zw);
    store_relaxed(e->to, pack((float2)(results.x, next.x)));
  } else {
    store_relaxed(e->to, pack(results));
    if (writes_kv(op, column) && !QK_NORM)
      *(global uint *)(d->kv + kv_column_at(e->page + block, (uint)e->position % PAGE, column)) =
          pack(results);
  }
}

INLINE float4 multiply_chunk(const Inputs *inputs, int n, Chunk weights, local Scratch *scratch) {
  const uint4 *rows = inputs->vecs + n * HALVES * 2;
  const Chunk upper = {rows[0], rows[1]}, lower = {rows[HALVES * 2 - 2], rows[HALVES * 2 - 1]};
  return HALVES == 1 ? (float4)(multiply_8_rows(upper, weights, scratch), 0, 0)
                     : multiply_16_rows(upper, lower, weights, scratch);
}

// The step that starts with a slice's given tile.
INLINE WeightRange step_of(WeightRange slice, int op, int tile) {
  const int tiles = step_tiles(op) == 1 ? 1 : min(slice.tiles - tile, step_tiles(op));
  return (WeightRange){slice.tile + tile, tiles, slice.n, slice.chunks};
}

// Whether there are enough registers to load a slice's first step of weights before its inputs have come.
// A norm needs more of them, for its floats, gains and shifts.
INLINE bool starts_early(int op) {
  return EARLY && HALVES * slice_chunks(op) <= (has_tensor(op, SHIFT) ? 2 : has_tensor(op, GAIN) ? 3 : 6);
}

// Multiplies a slice's inputs by one step's weights, whose tiles are the slice's from `first` on, and adds
// the results to the warp's partial sums.
//
// Branches would keep the MMAs from overlapping, so what a step lacks is multiplied too, and the product
// dropped. The exception is PROJECTION, of which a group often has just one tile.
INLINE void multiply_step(const Chunk weights[STEP], const Inputs *inputs, WeightRange slice, int first,
                          const Decode *d, int op, local Shared *shared) {
  UNROLL
  for (int tile = 0; tile < STEP; tile++) {
    if (tile >= step_tiles(op) || op == PROJECTION && tile == 1 && first + 1 >= slice.tiles)
      break;
    local float2 *partial_sums = d->offsets.partial_sums + (first + tile) * HALVES * 32;
    float4 sums = 0;
    if (slice.n > 0)
      sums = (float4)(partial_sums[0], partial_sums[(HALVES - 1) * 32]);
    UNROLL
    for (int n = 0; n < STEP; n++) {
      if (n >= slice_chunks(op))
        break;
      const float4 product =
          multiply_chunk(inputs, n, weights[tile * slice_chunks(op) + n], &shared->scratch);
      if (has_chunk(&d->offsets, op, slice.n, n))
        sums = n == 0 && slices_of(op) == 1 ? product : sums + product;
    }
    const bool in_pass = PASS_TILES % step_tiles(op) == 0 || first + tile < PASS_TILES;
    UNROLL
    for (int own = 0; own < HALVES && in_pass; own++)
      partial_sums[own * 32] = own ? sums.hi : sums.lo;
  }
}

INLINE void matmul(Decode *d, int block, int op, Range tiles, local Shared *shared) {
  const Matmul p = layer_tensors(d->master, block, op);
  Inputs inputs = {0}; // else the compiler would keep these registers live for the whole launch
  RowNorm norms[HALVES] = {0};
#pragma unroll 1
  for (int first = tiles.first; first < tiles.end; first += PASS_TILES) {
    const int count = min(tiles.end - first, PASS_TILES);
    const uint column = first * 8 + d->offsets.epilogue_column;
    const bool runs_epilogue = d->offsets.epilogue_column < count * 8 & !(is_gated(op) && column & 2);
    EpilogueInputs epilogue = {0, 0};
    if (runs_epilogue)
      load_epilogue_inputs(&epilogue, d, &p, op, column, shared);
    prefetch_weights(d->master, block, op, first, shared);

#pragma unroll 1
    for (int from = 0; from < warp_chunks(op); from += slice_chunks(op)) {
      const WeightRange slice = {first, count, from, min(slice_chunks(op), warp_chunks(op) - from)};
      int tile = 0;
#pragma unroll 1
      do {
        Chunk weights[STEP];
        if (starts_early(op))
          take_weights(weights, &d->stream, &d->offsets, &p, op, step_of(slice, op, tile));
        if (tile == 0 && (first == tiles.first || slices_of(op) > 1)) {
          if (has_tensor(op, GAIN))
            receive_normed(&inputs, norms, first == tiles.first && from == 0, d, &p, op, from, shared);
          else
            receive_f16(&inputs, d, op, from);
        }
        if (!starts_early(op))
          take_weights(weights, &d->stream, &d->offsets, &p, op, step_of(slice, op, tile));
        multiply_step(weights, &inputs, slice, tile, d, op, shared);
      } while (step_tiles(op) < PASS_TILES && (tile += step_tiles(op)) < count);
    }
    sync_group();
    if (runs_epilogue)
      store_pair(d, block, op, column, &epilogue);
    sync_group();
  }
  timestamp(&d->grid, times_matmuls(d));
}
