// LayerNorm or RMSNorm of one row of the residual stream, by one group.
//
// Item n holds the pieces n, n + GROUP_SIZE, … of the row. A piece is 8 values, unless
// a program defines NORM_PIECE as 2 before it includes this file. With NORM_BY_WARP, each
// warp takes a row of its own.
#include "primitives/primitives.h"

#if NORM_PIECE == 2
typedef float2 Piece;
INLINE float sum_piece(Piece v) { return v.x + v.y; }
INLINE int2 piece_columns(int piece) { return 2 * piece + (int2)(0, 1); }
#else
#define NORM_PIECE 8
typedef float8 Piece;
INLINE float sum_piece(Piece v) { return sum8(v); }
INLINE int8 piece_columns(int piece) { return count_from(8 * piece); }
#endif

#ifdef NORM_BY_WARP
#define NORM_ITEMS 32
#define NORM_ITEM LANE
INLINE float2 row_sum(float2 v, local Scratch *scratch) { return lanes_sum2(v, 32); }
#else
#define NORM_ITEMS GROUP_SIZE
#define NORM_ITEM ITEM
#define row_sum group_sum
#endif

#define ITEM_PIECES CEIL(WIDTH / NORM_PIECE, NORM_ITEMS)

// Whether the item's n-th piece lies wholly in a row of this width. Mostly the compiler knows.
INLINE bool has_piece(int n, int width) {
  return (n + 1) * NORM_ITEMS <= width / NORM_PIECE || NORM_ITEM + n * NORM_ITEMS < width / NORM_PIECE;
}

INLINE void load_pieces(Piece *pieces, global const float *row) {
  UNROLL
  for (int n = 0; n < ITEM_PIECES; n++)
    pieces[n] = has_piece(n, WIDTH) ? ((global const Piece *)row + NORM_ITEM)[n * NORM_ITEMS] : 0;
}

// The item's pieces of a norm's tensors, which can be loaded before the row exists.
typedef struct {
  Piece gains[ITEM_PIECES], shifts[ITEM_PIECES];
} Norm;

INLINE void load_norm(Norm *norm, global const float *gain, global const float *shift) {
  load_pieces(norm->gains, gain);
  if (!RMS_NORM)
    load_pieces(norm->shifts, shift);
}

// x = (x − mean) / sqrt(variance + EPSILON) × gain + shift
//
// RMSNorm takes the mean to be 0, and has no shift.
//
// One pass over x and x² nearly always suffices. Where the mean is larger than the
// deviation, the variance would drown in rounding, so a second pass is centred on it.
INLINE void layer_norm(Piece x[ITEM_PIECES], const Norm *norm, local Scratch *scratch) {
  float mean = 0, scale, drift, variance;
  int passes = 0;
  do {
    float2 sums = 0;
    UNROLL
    for (int n = 0; n < ITEM_PIECES; n++) {
      Piece off = x[n] - mean;
      if ((n + 1) * NORM_ITEMS * NORM_PIECE > REAL_WIDTH)
        off = select((Piece)0, off, piece_columns(NORM_ITEM + n * NORM_ITEMS) < REAL_WIDTH);
      sums += (float2)(sum_piece(off), sum_piece(off * off));
    }
    sums = row_sum(sums, scratch);
    drift = RMS_NORM ? 0 : sums.x * (1.0f / REAL_WIDTH);
    variance = sums.y * (1.0f / REAL_WIDTH) - drift * drift;
    mean += drift;
    scale = rsqrt(variance + EPSILON);
  } while (!RMS_NORM && !(drift * drift <= variance) && ++passes < 2);
  UNROLL
  for (int n = 0; n < ITEM_PIECES; n++)
    x[n] =
        RMS_NORM ? x[n] * scale * norm->gains[n] : (x[n] - mean) * scale * norm->gains[n] + norm->shifts[n];
}

// Leaves the item's pieces of the norm of a row that is in memory.
INLINE void load_normed(Piece x[ITEM_PIECES], global const float *row, global const float *gain,
                        global const float *shift, local Scratch *scratch) {
  Norm norm;
  load_pieces(x, row);
  load_norm(&norm, gain, shift);
  layer_norm(x, &norm, scratch);
}

#if NORM_PIECE == 8
// Writes a row's norm for a matmul to read. If `copy` is not null, it gets the same as floats.
INLINE void store_normed(global Operand *to, global float *copy, const Piece x[ITEM_PIECES]) {
  UNROLL
  for (int n = 0; n < ITEM_PIECES; n++) {
    if (has_piece(n, WIDTH)) {
      write8(to + (NORM_ITEM + n * NORM_ITEMS) * 8, x[n]);
      if (copy)
        vstore8(x[n], NORM_ITEM + n * NORM_ITEMS, copy);
    }
  }
}

INLINE void norm_row(global Operand *to, global float *copy, global const float *row,
                     global const float *gain, global const float *shift, local Scratch *scratch) {
  Piece x[ITEM_PIECES];
  load_normed(x, row, gain, shift, scratch);
  store_normed(to, copy, x);
}
#endif
