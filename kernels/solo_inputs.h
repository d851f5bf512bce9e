// How a product of a solo launch gets its one row of inputs from the mail.
//
// Item n takes the pairs n, n + GROUP, … of the row, and leaves each as two f16
// in a word. So a warp gets whole chunks: the very ones that it will multiply.
#include "mail.h"
#include "norm.h"

#define STREAM_PAIRS CEIL(STREAM / 2, GROUP)
#define ATTENDED_PAIRS CEIL(ATTENDED / 2, GROUP)
#define HIDDEN_PAIRS CEIL(INNER / 2, GROUP)

// Whether the item's n-th pair is in a row of this depth. Mostly the compiler knows.
INLINE bool has_pair(int n, int depth) { return (n + 1) * GROUP <= depth / 2 || ITEM + n * GROUP < depth / 2; }

// The item's own pairs of a norm's tensors.
typedef struct {
  float2 gains[STREAM_PAIRS], shifts[STREAM_PAIRS];
} Norm;

INLINE void load_norm(Norm *norm, const Product *p) {
  UNROLL for (int n = 0; n < STREAM_PAIRS; n++) {
    norm->gains[n] = has_pair(n, STREAM) ? ((global const float2 *)p->gain + ITEM)[n * GROUP] : 0;
    norm->shifts[n] = has_pair(n, STREAM) ? ((global const float2 *)p->shift + ITEM)[n * GROUP] : 0;
  }
}

// The residual stream, normalised.
INLINE void receive_stream(uint *pairs, const Norm *norm, global const ulong *box, uint tag, const Grid *grid,
                           local Scratch *scratch) {
  uint words[2 * STREAM_PAIRS];
  RECEIVE(words, 2 * STREAM_PAIRS, has_pair(i / 2, STREAM), box + ITEM + (i / 2 * GROUP + i % 2 * STREAM / 2), tag,
          grid);

  Moments moments = {0, 0, 0};
  float2 sums;
  do {
    sums = 0;
    UNROLL for (int i = 0; i < 2 * STREAM_PAIRS; i++) {
      const bool real = (i / 2 + 1) * 2 * GROUP <= WIDTH || 2 * (ITEM + i / 2 * GROUP) + i % 2 < WIDTH;
      const float off = real ? as_float(words[i]) - moments.mean : 0;
      sums += (float2)(off, off * off);
    }
  } while (!settle(&moments, group_sum(sums, scratch)));
  UNROLL for (int n = 0; n < STREAM_PAIRS; n++) {
    const float2 x = as_float2((uint2)(words[2 * n], words[2 * n + 1]));
    pairs[n] = pack((x - moments.mean) * moments.scale * norm->gains[n] + norm->shifts[n]);
  }
}

// Attention's output, merged over its splits.
INLINE void receive_attended(uint *pairs, int splits, global const Mail *mail, uint tag, const Grid *grid) {
  if (splits == 1) {
    RECEIVE(pairs, ATTENDED_PAIRS, has_pair(i, ATTENDED), mail->attended[0] + ITEM + i * GROUP, tag, grid);
    return;
  }
  UNROLL for (int n = 0; n < ATTENDED_PAIRS; n++) {
    const uint pair = ITEM + n * GROUP;
    uint words[2 * SPLITS];
    RECEIVE(words, 2 * SPLITS, has_pair(n, ATTENDED) && i / 2 < splits,
            i % 2 ? &mail->log_mass[i / 2][pair / (HEAD / 2)] : &mail->attended[i / 2][pair], tag, grid);
    float top = ABSENT, mass = 0;
    UNROLL for (int s = 0; s < SPLITS; s++) top = s < splits ? fmax(top, as_float(words[2 * s + 1])) : top;
    float2 merged = 0;
    UNROLL for (int s = 0; s < SPLITS; s++) {
      const float weight = s < splits ? native_exp(as_float(words[2 * s + 1]) - top) : 0;
      merged += weight * unpack(words[2 * s]);
      mass += weight;
    }
    pairs[n] = pack(merged * native_recip(mass));
  }
}

// The MLP's hidden layer.
INLINE void receive_hidden(uint *pairs, global const Mail *mail, uint tag, const Grid *grid) {
  RECEIVE(pairs, HIDDEN_PAIRS, has_pair(i, INNER), mail->hidden + ITEM + i * GROUP, tag, grid);
}
