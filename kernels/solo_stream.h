// The residual stream in a solo launch's mail. It travels as floats, with the
// even columns first, so that neighbouring items read neighbouring letters.
#include "mail.h"
#include "norm.h"

#define STREAM_PAIRS CEIL(STREAM / 2, GROUP)

// Whether the item's n-th pair is in a row of this depth. Mostly the compiler knows.
INLINE bool has_pair(int n, int depth) {
  return (n + 1) * GROUP <= depth / 2 || ITEM + n * GROUP < depth / 2;
}

INLINE void send_stream(global ulong *box, uint pair, float2 x, uint tag) {
  send(box, pair, as_uint(x.x), tag);
  send(box, STREAM / 2 + pair, as_uint(x.y), tag);
}

// The item's own pairs of a norm's tensors.
typedef struct {
  float2 gains[STREAM_PAIRS], shifts[STREAM_PAIRS];
} Norm;

INLINE void load_norm(Norm *norm, const Product *p) {
  UNROLL
  for (int n = 0; n < STREAM_PAIRS; n++) {
    norm->gains[n] = has_pair(n, STREAM) ? ((global const float2 *)p->gain + ITEM)[n * GROUP] : 0;
    norm->shifts[n] = has_pair(n, STREAM) ? ((global const float2 *)p->shift + ITEM)[n * GROUP] : 0;
  }
}

// Leaves the item's pairs of the normalised stream, each as two f16.
INLINE void receive_stream(uint *pairs, const Norm *norm, global const ulong *box, uint tag, const Grid *grid,
                           local Scratch *scratch) {
  uint words[2 * STREAM_PAIRS];
  RECEIVE(words, 2 * STREAM_PAIRS, has_pair(i / 2, STREAM), box + ITEM + (i / 2 * GROUP + i % 2 * STREAM / 2),
          tag, grid);

  Moments moments = {0, 0, 0};
  float2 sums;
  do {
    sums = 0;
    UNROLL
    for (int i = 0; i < 2 * STREAM_PAIRS; i++) {
      const bool real = (i / 2 + 1) * 2 * GROUP <= WIDTH || 2 * (ITEM + i / 2 * GROUP) + i % 2 < WIDTH;
      const float off = real ? as_float(words[i]) - moments.mean : 0;
      sums += (float2)(off, off * off);
    }
  } while (!settle(&moments, group_sum(sums, scratch)));
  UNROLL
  for (int n = 0; n < STREAM_PAIRS; n++) {
    const float2 x = as_float2((uint2)(words[2 * n], words[2 * n + 1]));
    pairs[n] = pack((x - moments.mean) * moments.scale * norm->gains[n] + norm->shifts[n]);
  }
}
