// A product for many rows on a GPU, where arithmetic is the work.
//
// A group computes TILE_ROWS × TILE_COLUMNS sums, and each of its warps
// WARP_ROWS × WARP_COLUMNS of them. Inputs and weights pass through local memory
// DEPTH at a time, in a ring of STAGES buffers, so that copies run ahead.
#include "product.h"

#define WARPS_DOWN (TILE_ROWS / WARP_ROWS)
#define BANDS (WARP_ROWS / 16)
#define SPANS (WARP_COLUMNS / 32)

// 16 spare bytes put consecutive rows in different banks.
#define PITCH (DEPTH + 16 / (int)sizeof(Operand))
#define ROWS_AT_ONCE (GROUP / (DEPTH / 8))

typedef struct {
  Operand inputs[STAGES][TILE_ROWS * PITCH] ALIGNED;
  Operand weights[STAGES][TILE_COLUMNS * PITCH] ALIGNED;
  Scratch scratch;
} Shared;

// A lane's sums are four pairs, 8 columns apart. Staging the weights of each 32
// columns in this order makes those pairs 8 consecutive columns of the result.
INLINE int interleave(int column) { return (column & ~30) | (column & 6) << 2 | (column & 24) >> 2; }

INLINE float8 upper_octet(const float8 tiles[2]) { return (float8)(tiles[0].s0145, tiles[1].s0145); }
INLINE float8 lower_octet(const float8 tiles[2]) { return (float8)(tiles[0].s2367, tiles[1].s2367); }

// The weights of column base + offset, or of the last where a tile overhangs. Where
// none does, the offset stays a constant in the address.
INLINE global const uchar *tile_weights(const Product *p, int phase, int base, int offset) {
  if (phase == TARGET)
    return column_weights(p, phase, base + offset);
  if (columns_of(phase) % TILE_COLUMNS != 0)
    return column_weights(p, phase, min(base + offset, columns_of(phase) - 1));
  return column_weights(p, phase, base) + offset * pitch_of(phase);
}

// Starts to copy one step of the depth. The inputs' buffer has spare rows, so a
// tile may read past the last.
INLINE void stage(const Product *p, int phase, int first_row, int first_column, int step, int buffer,
                  local Shared *shared) {
  const int depth = depth_of(phase), line = ITEM / (DEPTH / 8), offset = ITEM % (DEPTH / 8) * 8;
  const int at = step * DEPTH + offset;
  if (step < depth / DEPTH) {
    global const Operand *inputs = p->inputs + (first_row + line) * depth + at;
    UNROLL
    for (int row = 0; row < TILE_ROWS; row += ROWS_AT_ONCE) {
      if (TILE_ROWS % ROWS_AT_ONCE == 0 || row + line < TILE_ROWS)
        stage8(shared->inputs[buffer] + (row + line) * PITCH + offset, inputs + row * depth);
    }
    UNROLL
    for (int column = 0; column < TILE_COLUMNS; column += ROWS_AT_ONCE) {
      if (TILE_COLUMNS % ROWS_AT_ONCE != 0 && column + line >= TILE_COLUMNS)
        continue;
      global const uchar *weights = tile_weights(p, phase, first_column + line, column);
      local Operand *to = shared->weights[buffer] + interleave(column + line) * PITCH + offset;
      if (precision_of(phase) == F16)
        stage_halves8(to, weights + 2 * at);
      else
        put8(to, weights8(weights, precision_of(phase), depth, at));
    }
  }
  commit_stage();
}

// Summarises a warp's logits in one band: two rows in each quad of lanes.
INLINE void summarise_band(const Product *p, const float8 sums[SPANS][2], int row, int column,
                           local Scratch *scratch) {
  float8 logits[2][SPANS];
  float2 top = ABSENT;
  UNROLL
  for (int span = 0; span < SPANS; span++) {
    logits[0][span] = mask_logits(upper_octet(sums[span]), column + span * 32);
    logits[1][span] = mask_logits(lower_octet(sums[span]), column + span * 32);
    top = fmax(top, (float2)(max8(logits[0][span]), max8(logits[1][span])));
  }
  top = lanes_max(top, 4, scratch);
  UNROLL
  for (int side = 0; side < 2; side++) {
    const int r = row + 8 * side, target = p->picks[min(r, p->rows - 1)].target;
    const float target_logit = p->sums[min(r, p->rows - 1)], row_top = side ? top.y : top.x;
    float4 weighed = 0;
    UNROLL
    for (int span = 0; span < SPANS; span++) {
      weighed += weigh8(logits[side][span], column + span * 32, row_top, target, target_logit);
    }
    weighed = lanes_sum(weighed, 4, scratch);
    if (LANE % 4 == 0 && r < p->rows && column < LOGITS)
      p->summaries[r * (LOGITS / WARP_COLUMNS) + column / WARP_COLUMNS] = summary_of(row_top, weighed);
  }
}

INLINE void product(const Product *p, int phase, local Shared *shared) {
  const int first_row = row_group(phase) * TILE_ROWS;
  const int first_column = column_group(phase) * TILE_COLUMNS;
  const int columns = phase == TARGET ? p->rows : columns_of(phase);
  const int steps = phase == TARGET && off_diagonal(first_row, TILE_ROWS, first_column, TILE_COLUMNS)
                        ? 0
                        : depth_of(phase) / DEPTH;
  const int warp_row = WARP % WARPS_DOWN * WARP_ROWS, warp_column = WARP / WARPS_DOWN * WARP_COLUMNS;
  const int row = first_row + warp_row + LANE / 4, column = first_column + warp_column + LANE % 4 * 8;

  UNROLL
  for (int step = 0; step < STAGES - 1; step++) {
    if (step < steps)
      stage(p, phase, first_row, first_column, step, step, shared);
    else
      commit_stage();
  }

  float8 sums[BANDS][SPANS][2];
  UNROLL
  for (int band = 0; band < BANDS; band++) {
    UNROLL
    for (int span = 0; span < SPANS; span++) {
      const int r = row + band * 16, c = column + span * 32;
      const bool inside = columns_of(phase) % TILE_COLUMNS == 0 || c < columns;
      const float8 upper = inside ? begin8(p, phase, r, c) : 0,
                   lower = inside ? begin8(p, phase, r + 8, c) : 0;
      sums[band][span][0] = (float8)(upper.s01, lower.s01, upper.s23, lower.s23);
      sums[band][span][1] = (float8)(upper.s45, lower.s45, upper.s67, lower.s67);
    }
  }

#pragma unroll 1
  for (int step = 0, buffer = 0; step < steps; step++, buffer = buffer == STAGES - 1 ? 0 : buffer + 1) {
#if STAGES > 1
    AWAIT_STAGES(STAGES - 2);
#endif
    meet();
    stage(p, phase, first_row, first_column, step + STAGES - 1, buffer == 0 ? STAGES - 1 : buffer - 1,
          shared);
#if STAGES == 1
    AWAIT_STAGES(0);
    meet();
#endif
    local const Operand *inputs = shared->inputs[buffer] + warp_row * PITCH;
    local const Operand *weights = shared->weights[buffer] + warp_column * PITCH;
    UNROLL
    for (int at = 0; at < DEPTH; at += STEP) {
      Rows rows[BANDS];
      Columns tiles[2 * SPANS];
      UNROLL
      for (int i = 0; i < BANDS; i++)
        rows[i] = load_rows(inputs + i * 16 * PITCH + at, PITCH);
      UNROLL
      for (int i = 0; i < 2 * SPANS; i++)
        tiles[i] = load_columns(weights + i * 16 * PITCH + at, PITCH);
      UNROLL
      for (int band = 0; band < BANDS; band++) {
        UNROLL
        for (int i = 0; i < 2 * SPANS; i++) {
          sums[band][i / 2][i % 2] = multiply(sums[band][i / 2][i % 2], rows[band], tiles[i]);
        }
      }
    }
  }

  UNROLL
  for (int band = 0; band < BANDS; band++) {
    const int r = row + band * 16;
    if (phase == SCORE) {
      summarise_band(p, sums[band], r, column, &shared->scratch);
      continue;
    }
    UNROLL
    for (int span = 0; span < SPANS; span++) {
      const int c = column + span * 32;
      if (c < columns && r < p->rows)
        emit8(p, phase, r, c, upper_octet(sums[band][span]));
      if (c < columns && r + 8 < p->rows)
        emit8(p, phase, r + 8, c, lower_octet(sums[band][span]));
    }
  }
}
