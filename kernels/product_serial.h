// A product for a CPU, which wants long vector loops and no barriers.
//
// A group is one item. It computes TILE_ROWS × TILE_COLUMNS sums, 8
// columns of ROWS_AT_ONCE rows at a time, with a vector of VECTOR partial sums
// for each.
#include "product.h"

#if VECTOR == 16
typedef float16 Vector;
#define vector_weights weights16
INLINE float sum_vector(Vector v) { return sum8(v.lo + v.hi); }
#else
typedef float8 Vector;
#define vector_weights weights8
#define sum_vector sum8
#endif

typedef int Shared; // nothing is

INLINE void multiply_rows(const Product *p, int phase, int row, int rows, int column, Summary *summaries) {
  const int depth = depth_of(phase);
  global const uchar *weights[8];
  Vector sums[ROWS_AT_ONCE][8];
  UNROLL
  for (int i = 0; i < 8; i++) {
    weights[i] = column_weights(p, phase, column + i);
    UNROLL
    for (int r = 0; r < ROWS_AT_ONCE; r++)
      sums[r][i] = 0;
  }
  for (int at = 0; at < depth; at += VECTOR) {
    UNROLL
    for (int i = 0; i < 8; i++) {
      const Vector w = vector_weights(weights[i], precision_of(phase), depth, at);
      UNROLL
      for (int r = 0; r < ROWS_AT_ONCE; r++) {
        if (r < rows)
          sums[r][i] += w * *(global const Vector *)(p->inputs + (row + r) * depth + at);
      }
    }
  }
  UNROLL
  for (int r = 0; r < ROWS_AT_ONCE; r++) {
    if (r >= rows)
      continue;
    const Vector *s = sums[r];
    const float8 octet = begin8(p, phase, row + r, column) +
                         (float8)(sum_vector(s[0]), sum_vector(s[1]), sum_vector(s[2]), sum_vector(s[3]),
                                  sum_vector(s[4]), sum_vector(s[5]), sum_vector(s[6]), sum_vector(s[7]));
    if (phase == SCORE)
      summaries[r] = merge(summaries[r], summarise8(mask_logits(octet, column), column,
                                                    p->picks[row + r].target, p->sums[row + r]));
    else
      emit8(p, phase, row + r, column, octet);
  }
}

INLINE void product(const Product *p, int phase, local Shared *shared) {
  const int first_row = row_group(phase) * TILE_ROWS;
  const int first_column = column_group(phase) * TILE_COLUMNS;
  const int rows = min(TILE_ROWS, p->rows - first_row);
  Summary summaries[TILE_ROWS];
  for (int r = 0; phase == SCORE && r < rows; r++)
    summaries[r] = NO_SUMMARY;

  for (int column = first_column; column < first_column + TILE_COLUMNS; column += 8) {
    if (phase == TARGET && off_diagonal(first_row, rows, column, 8))
      continue;
    int r = 0;
    for (; ROWS_AT_ONCE > 1 && r + ROWS_AT_ONCE <= rows; r += ROWS_AT_ONCE)
      multiply_rows(p, phase, first_row + r, ROWS_AT_ONCE, column, summaries + r);
    for (; r < rows; r++)
      multiply_rows(p, phase, first_row + r, 1, column, summaries + r);
  }

  for (int r = 0; phase == SCORE && r < rows; r++)
    p->summaries[(first_row + r) * (LOGITS / TILE_COLUMNS) + first_column / TILE_COLUMNS] = summaries[r];
}
