// How a matmul's inputs get from the hand-off into a warp's MMA fragments, and the norm on the way.

// A lane's part of a slice of inputs, as [chunk][half of the MMA's rows][Chunk's first, second].
typedef struct {
  uint4 vecs[STEP * HALVES * 2];
} Inputs;

// Whether the lane has inputs in the n-th chunk of a slice.
INLINE bool has_inputs(const Decode *d, int op, int from, int n, int half_of_rows) {
  return has_chunk(&d->offsets, op, from, n) & half_of_rows * 8 + d->offsets.row < d->rows;
}

// Where the lane's first 4 words of an op's inputs are, in the slice that starts with the warp's chunk
// `from`.
INLINE global const uint *inputs_at(const Decode *d, int op, int from) {
  const bool halves = op == PROJECTION || op == DOWN;
  global const RowResults *row =
      results_at(d, d->generation + (halves ? d->offsets.halves : d->offsets.floats) +
                        from * WARPS * CHUNK * (halves ? 2 : 4));
  return op == PROJECTION                 ? row->attended
         : op == DOWN                     ? row->intermediate
         : op == UP && !PARALLEL_RESIDUAL ? row->after_attention
                                          : row->input;
}

#define SECOND_ROW_WORDS (8 * sizeof(RowResults) / 4) // from a lane's first row to its second

INLINE void receive_f16(Inputs *inputs, const Decode *d, int op, int from) {
  global const uint *first = inputs_at(d, op, from);
  RECEIVE(inputs->vecs, STEP * HALVES * 2, slice_chunks(op) * HALVES * 2,
          has_inputs(d, op, from, i / 2 / HALVES, i / 2 % HALVES),
          first + (i / 2 % HALVES * SECOND_ROW_WORDS + i / 2 / HALVES * (WARPS * CHUNK / 2) + i % 2 * 16),
          &d->grid);
}

// The chunks of the residual stream that a warp takes, and how many of them it can hold as floats.
#define ROW_CHUNKS CEIL(WIDTH / CHUNK, WARPS)
#define HELD_CHUNKS (ROW_CHUNKS < 4 / HALVES ? ROW_CHUNKS : 4 / HALVES)

// A lane's part of x − centre in those chunks, as [chunk][half of the MMA's rows][Chunk's first, second].
typedef struct {
  float8 values[HELD_CHUNKS * HALVES * 2];
} Residual;

// The norm of a row is (x − centre) × scale + offset, before its gain and shift.
typedef struct {
  float centre, scale, offset;
} RowNorm;

// Waits for the residual stream, and leaves the warp's part of each row's sums of (x − centre) and of its
// square in local memory. The last chunks stay in x. The centres are 0 unless `centred`.
INLINE void receive_moments(Residual *x, const RowNorm norms[HALVES], bool centred, const Decode *d, int op,
                            local Shared *shared) {
  float2 moments[HALVES] = {0};
#pragma unroll 1
  for (int from = 0; from < ROW_CHUNKS; from += HELD_CHUNKS) {
    global const uint *first = inputs_at(d, op, from);
    uint4 vecs[HELD_CHUNKS * HALVES * 4] = {0};
    RECEIVE(vecs, HELD_CHUNKS * HALVES * 4, HELD_CHUNKS * HALVES * 4,
            has_inputs(d, op, 0, from + i / 4 / HALVES, i / 4 % HALVES),
            first + (i / 4 % HALVES * SECOND_ROW_WORDS + i / 4 / HALVES * (WARPS * CHUNK) + i % 4 * 16),
            &d->grid);
    UNROLL
    for (int i = 0; i < HELD_CHUNKS * HALVES * 2; i++)
      x->values[i] = as_float8((uint8)(vecs[2 * i], vecs[2 * i + 1]));
    if (UNLIKELY(centred)) {
      UNROLL
      for (int i = 0; i < HELD_CHUNKS * HALVES * 2; i++) {
        const int n = from + i / 2 / HALVES,
                  column = n * WARPS * CHUNK + i % 2 * 32 + opaque(d->offsets.depth);
        if (has_chunk(&d->offsets, op, 0, n))
          x->values[i] -= norms[i / 2 % HALVES].centre;
        if (REAL_WIDTH < WIDTH)
          x->values[i] = select((float8)0, x->values[i], count_from(column) < REAL_WIDTH);
      }
    }
    UNROLL
    for (int i = 0; i < HELD_CHUNKS * HALVES; i++) {
      const float16 v = (float16)(x->values[2 * i], x->values[2 * i + 1]);
      const float4 squares = v.s0123 * v.s0123 + v.s4567 * v.s4567 + v.s89ab * v.s89ab + v.scdef * v.scdef;
      const float2 sums =
          (float2)(RMS_NORM ? 0 : sum8(v.lo + v.hi), (squares.x + squares.y) + (squares.z + squares.w));
      moments[i % HALVES] = ROW_CHUNKS == 1 ? sums : moments[i % HALVES] + sums;
    }
  }
  UNROLL
  for (int own = 0; own < HALVES; own++) {
    const float2 of_warp = (float2)(RMS_NORM ? 0 : quad_sum(moments[own].x, &shared->scratch),
                                    quad_sum(moments[own].y, &shared->scratch));
    if (d->offsets.lane % 4 == 0)
      d->offsets.warps_moments[own * 8 * MOMENTS_PITCH] = of_warp;
  }
}

// Works out the norm of the lane's rows. As in ops/layer_norm.h, a second pass is centred on the mean
// if that is larger than the deviation. Every warp has every row, so all take the same number of passes.
INLINE void receive_residual(Residual *x, RowNorm norms[HALVES], const Decode *d, int op,
                             local Shared *shared) {
  UNROLL
  for (int own = 0; own < HALVES; own++)
    norms[own].centre = 0;
#pragma unroll 1
  for (int pass = 0;; pass++) {
    receive_moments(x, norms, pass > 0, d, op, shared);
    sync_group();
    bool needs_centring = false;
    UNROLL
    for (int own = 0; own < HALVES; own++) {
      local const float4 *pairs = (local const float4 *)(d->offsets.moments + own * 8 * MOMENTS_PITCH);
      float4 sums[2] = {pairs[0], pairs[1]};
      UNROLL
      for (int i = 2; i < WARPS / 2; i++)
        sums[i % 2] += pairs[i];
      const float2 stats = mean_and_variance((sums[0].lo + sums[0].hi) + (sums[1].lo + sums[1].hi));
      norms[own].scale = norm_scale(stats.y), norms[own].offset = -stats.x * norms[own].scale;
      if (!RMS_NORM && pass == 0 && stats.x * stats.x > stats.y)
        norms[own].centre = stats.x, needs_centring = true;
    }
    if (RMS_NORM || !UNLIKELY(warp_any(needs_centring, &shared->scratch)))
      break;
    sync_group();
  }
}

// The lane's 16 gains and shifts in one chunk.
typedef struct {
  float8 gains[2], shifts[2];
} NormChunk;

// Lanes without a row load nothing, which saves bandwidth from the L1 cache for the others.
INLINE NormChunk load_norm_chunk(const Decode *d, const Matmul *p, int op, int from, int n) {
  NormChunk c = {0};
  const uint column = (from + n) * WARPS * CHUNK + d->offsets.depth;
  UNROLL
  for (int second = 0; second < 2 && has_inputs(d, op, from, n, 0); second++) {
    c.gains[second] = ((global const float8 *)(p->gain + column))[4 * second];
    if (!RMS_NORM)
      c.shifts[second] = ((global const float8 *)(p->shift + column))[4 * second];
  }
  return c;
}

INLINE void prefetch_norm_chunk(const Decode *d, const Matmul *p, int op, int from, int n) {
  const Offsets *o = &d->offsets;
  if (has_chunk(o, op, from, n) & o->row < (RMS_NORM ? 2 : 4))
    prefetch_l1((o->row < 2 ? p->gain : p->shift) +
                ((from + n) * WARPS * CHUNK + o->depth + o->row % 2 * 32));
}

// Fills `inputs` with the normed residual stream, for the slice that starts with the warp's chunk `from`.
INLINE void receive_normed(Inputs *inputs, RowNorm norms[HALVES], bool first_use, const Decode *d,
                           const Matmul *p, int op, int from, local Shared *shared) {
  NormChunk next = load_norm_chunk(d, p, op, from, 0);
  UNROLL
  for (int n = 1; n < slice_chunks(op); n++) // there are no registers for these yet
    prefetch_norm_chunk(d, p, op, from, n);
  Residual x;
  if (first_use || slices_of(op) == 1)
    receive_residual(&x, norms, d, op, shared);
  UNROLL
  for (int n = 0; n < STEP; n++) {
    if (n >= slice_chunks(op))
      continue;
    const NormChunk c = next;
    if (n + 1 < slice_chunks(op))
      next = load_norm_chunk(d, p, op, from, n + 1);
    UNROLL
    for (int i = 0; i < HALVES * 2; i++) {
      const int own = i / 2, second = i % 2;
      float8 values = 0;
      if (HELD_CHUNKS == ROW_CHUNKS) {
        values = x.values[min(n, HELD_CHUNKS - 1) * HALVES * 2 + i];
      } else if (has_inputs(d, op, from, n, own)) { // they have all come, so this need not wait
        global const uint *at =
            inputs_at(d, op, from) + own * SECOND_ROW_WORDS + n * (WARPS * CHUNK) + second * 32;
        values = as_float8((uint8)(load_relaxed4(at), load_relaxed4(at + 16))) - norms[own].centre;
      }
      values = RMS_NORM
                   ? values * norms[own].scale * c.gains[second]
                   : (values * norms[own].scale + norms[own].offset) * c.gains[second] + c.shifts[second];
      inputs->vecs[n * HALVES * 2 + i] = narrow8(values).xzyw; // the order of primitives/chunk.h
    }
  }
}
