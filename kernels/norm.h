// Layer norm of one row of the residual stream, by one group.
#include "primitives.h"

typedef struct {
  float mean, scale;
  int passes;
} Moments;

// Takes the sums of (x − mean) and its square, and says whether they sufficed.
// From a mean of 0 they nearly always do. Where the row is far off centre the
// variance would drown in rounding, and a second pass is needed.
INLINE bool settle(Moments *moments, float2 sums) {
  const float drift = sums.x * (1.0f / WIDTH), variance = sums.y * (1.0f / WIDTH) - drift * drift;
  moments->mean += drift;
  moments->scale = rsqrt(variance + EPSILON);
  return drift * drift <= variance || ++moments->passes == 2;
}

#define NORM_OCTETS CEIL(STREAM / 8, GROUP)

// Leaves octet ITEM + i × GROUP of the result in normed[i].
INLINE void normalise(float8 normed[NORM_OCTETS], global const float *row, global const float *gain,
                      global const float *shift, local Scratch *scratch) {
  float8 x[NORM_OCTETS], gains[NORM_OCTETS];
  UNROLL
  for (int i = 0; i < NORM_OCTETS; i++) {
    const int octet = min(ITEM + i * GROUP, STREAM / 8 - 1);
    x[i] = ((global const float8 *)row)[octet];
    gains[i] = ((global const float8 *)gain)[octet];
    normed[i] = ((global const float8 *)shift)[octet];
  }
  Moments moments = {0, 0, 0};
  float2 sums;
  do {
    sums = 0;
    UNROLL
    for (int i = 0; i < NORM_OCTETS; i++) {
      const float8 off = select((float8)0, x[i] - moments.mean, count_from((ITEM + i * GROUP) * 8) < WIDTH);
      sums += (float2)(sum8(off), sum8(off * off));
    }
  } while (!settle(&moments, group_sum(sums, scratch)));
  UNROLL
  for (int i = 0; i < NORM_OCTETS; i++)
    normed[i] += (x[i] - moments.mean) * moments.scale * gains[i];
}

// Writes a row's norm for a product to read. If `copy` is not null, it gets the same as floats.
INLINE void norm_row(global Operand *to, global float *copy, global const float *row,
                     global const float *gain, global const float *shift, local Scratch *scratch) {
  float8 normed[NORM_OCTETS];
  normalise(normed, row, gain, shift, scratch);
  UNROLL
  for (int i = 0; i < NORM_OCTETS; i++) {
    const int octet = ITEM + i * GROUP;
    if (octet < STREAM / 8) {
      write8(to + octet * 8, normed[i]);
      if (copy)
        vstore8(normed[i], octet, copy);
    }
  }
}
