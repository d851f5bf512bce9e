// A product for a few rows on a GPU, where reading the weights is all the work.
//
// A group computes 8 columns of one row. Its items share the depth, an octet
// each in turn, and add up their sums in local memory. Every group normalises
// its row itself, which is quicker than one more launch.
#include "norm.h"
#include "product.h"

#define PARTS 8 // the items' sums are first added up to so many

typedef struct {
  Scratch scratch;
  float sums[GROUP * 8] ALIGNED;
  float parts[PARTS * 8] ALIGNED;
} Shared;

INLINE void load_octets(float8 weights[8], const Product *p, int phase, int column, int octet) {
  UNROLL
  for (int i = 0; i < 8; i++) {
    weights[i] =
        weights8(column_weights(p, phase, column + i), precision_of(phase), depth_of(phase), octet * 8);
  }
}

INLINE float8 dots(float8 x, const float8 w[8]) {
  return (float8)(sum8(x * w[0]), sum8(x * w[1]), sum8(x * w[2]), sum8(x * w[3]), sum8(x * w[4]),
                  sum8(x * w[5]), sum8(x * w[6]), sum8(x * w[7]));
}

INLINE void product(const Product *p, int phase, local Shared *shared) {
  const int column = column_group(phase) * 8, row = row_group(phase), octets = depth_of(phase) / 8;
  float8 sums = ITEM == 0 ? begin8(p, phase, row, column) : 0, weights[8];

  if (phase == QKV || phase == UP) {
    float8 normed[NORM_OCTETS];
    load_octets(weights, p, phase, column, min(ITEM, octets - 1)); // they travel during the norm
    normalise(normed, p->sums + row * STREAM, p->gain, p->shift, &shared->scratch);
    UNROLL
    for (int i = 0; i < NORM_OCTETS; i++) {
      if (ITEM + i * GROUP < octets) {
        if (i > 0)
          load_octets(weights, p, phase, column, ITEM + i * GROUP);
        sums += dots(normed[i], weights);
      }
    }
  } else {
    for (int octet = ITEM; octet < octets; octet += GROUP) {
      load_octets(weights, p, phase, column, octet);
      sums += dots(read8(p->inputs + row * depth_of(phase) + octet * 8), weights);
    }
  }

  ((local float8 *)shared->sums)[ITEM] = sums;
  meet();
  if (ITEM < PARTS * 8) {
    float part = 0;
    UNROLL
    for (int at = 0; at < GROUP * 8; at += PARTS * 8)
      part += shared->sums[at + ITEM];
    shared->parts[ITEM] = part;
  }
  meet();
  if (ITEM == 0) {
    sums = 0;
    UNROLL
    for (int part = 0; part < PARTS; part++)
      sums += ((local float8 *)shared->parts)[part];
    emit8(p, phase, row, column, sums);
  }
}
