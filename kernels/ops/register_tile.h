// What the portable GEMM and flash attention share. Both multiply by outer products: for
// each step of the depth, an item reads a few values of each operand from local memory, and
// adds all their products to a tile of sums in its registers. So an operand lies in local
// memory transposed, as [depth][line], where a line is a row of inputs or a column of weights.
#include "constants.h"

// The place of [at][0] in a transposed tile of so many lines. Neighbouring items write
// neighbouring pieces of one line, and `pad` floats after each piece put those in different banks.
#define TRANSPOSED(at, lines, piece, pad) ((at) * (lines) + (at) / (piece) * (pad))

INLINE void put_transposed4(local float *to, int lines, float4 v) {
  to[0] = v.x;
  to[lines] = v.y;
  to[2 * lines] = v.z;
  to[3 * lines] = v.w;
}

INLINE void put_transposed8(local float *to, int lines, float8 v) {
  put_transposed4(to, lines, v.lo);
  put_transposed4(to + 4 * lines, lines, v.hi);
}

// Reads the n-th four of an item's `count` values, as far as there are any. They are aligned
// to the largest of 4, 2 and 1 that divides the count.
INLINE void read_four(float to[4], local const float *from, int n, int count) {
  float4 v = 0;
  if (count % 4 == 0) {
    v = *(local const float4 *)from;
  } else if (count % 2 == 0) {
    v.lo = *(local const float2 *)from;
    if (4 * n + 2 < count)
      v.hi = *(local const float2 *)(from + 2);
  } else {
    v.x = *from; // the only odd count is 1
  }
  to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w;
}
