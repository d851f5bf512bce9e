// How a product of a solo launch gets its one row of inputs: from the mail into
// local memory. Item i takes the letters i, i + GROUP, … of a box. A group that
// has no share in the product is not `busy`, and reads nothing.
#include "mail.h"
#include "norm.h"

#define STREAM_PAIRS CEIL(STREAM / 2, GROUP)
#define ATTENDED_PAIRS CEIL(ATTENDED / 2, GROUP)
#define HIDDEN_PAIRS CEIL(INNER / 2, GROUP)

// The residual stream, normalised.
INLINE void receive_stream(local Operand *inputs, const Product *p, bool busy, global const Mail *mail,
                           global const ulong *box, uint tag, Grid *grid, local Scratch *scratch) {
  float2 gains[STREAM_PAIRS], shifts[STREAM_PAIRS];
  int words[2 * STREAM_PAIRS];
  UNROLL for (int i = 0; i < STREAM_PAIRS; i++) {
    const int pair = ITEM + i * GROUP;
    gains[i] = ((global const float2 *)p->gain)[min(pair, STREAM / 2 - 1)];
    shifts[i] = ((global const float2 *)p->shift)[min(pair, STREAM / 2 - 1)];
    words[2 * i] = busy && pair < STREAM / 2 ? LETTER(box, pair) : NO_LETTER;
    words[2 * i + 1] = busy && pair < STREAM / 2 ? LETTER(box, STREAM / 2 + pair) : NO_LETTER;
  }
  RECEIVE(words, 2 * STREAM_PAIRS, mail, tag, grid);

  Moments moments = {0, 0, 0};
  float2 sums;
  do {
    sums = 0;
    UNROLL for (int i = 0; i < 2 * STREAM_PAIRS; i++) {
      const float off = 2 * (ITEM + i / 2 * GROUP) + i % 2 < WIDTH ? as_float(words[i]) - moments.mean : 0;
      sums += (float2)(off, off * off);
    }
  } while (!settle(&moments, group_sum(sums, scratch)));
  UNROLL for (int i = 0; i < STREAM_PAIRS; i++) {
    const float2 x = as_float2((int2)(words[2 * i], words[2 * i + 1]));
    if (ITEM + i * GROUP < STREAM / 2)
      put2(inputs + 2 * (ITEM + i * GROUP), (x - moments.mean) * moments.scale * gains[i] + shifts[i]);
  }
}

// Sends a pair of the residual stream. Even columns come first in a box, so that
// the letters that neighbouring items read are neighbours.
INLINE void send_stream(global ulong *box, int column, float2 x, uint tag) {
  send(box, column / 2, as_uint(x.x), tag);
  send(box, STREAM / 2 + column / 2, as_uint(x.y), tag);
}

// Attention's output, merged over its splits.
INLINE void receive_attended(local Operand *inputs, int splits, bool busy, global const Mail *mail, uint tag,
                             Grid *grid) {
  int words[ATTENDED_PAIRS * SPLITS * 2];
  UNROLL for (int i = 0; i < ATTENDED_PAIRS * SPLITS; i++) {
    const int pair = ITEM + i / SPLITS * GROUP, split = i % SPLITS;
    const bool wanted = busy && pair < ATTENDED / 2 && split < splits;
    words[2 * i] = wanted ? LETTER(mail->attended[split], pair) : NO_LETTER;
    words[2 * i + 1] = wanted && splits > 1 ? LETTER(mail->log_mass[split], pair / (HEAD / 2)) : NO_LETTER;
  }
  RECEIVE(words, ATTENDED_PAIRS * SPLITS * 2, mail, tag, grid);

  UNROLL for (int i = 0; i < ATTENDED_PAIRS; i++) {
    const int *parts = words + i * SPLITS * 2;
    float2 merged = unpack(parts[0]);
    if (splits > 1) {
      float top = ABSENT, mass = 0;
      UNROLL for (int s = 0; s < SPLITS; s++) top = s < splits ? fmax(top, as_float(parts[2 * s + 1])) : top;
      merged = 0;
      UNROLL for (int s = 0; s < SPLITS; s++) {
        const float weight = s < splits ? native_exp(as_float(parts[2 * s + 1]) - top) : 0;
        merged += weight * unpack(parts[2 * s]);
        mass += weight;
      }
      merged *= native_recip(mass);
    }
    if (ITEM + i * GROUP < ATTENDED / 2)
      put2(inputs + 2 * (ITEM + i * GROUP), merged);
  }
}

// The MLP's hidden layer.
INLINE void receive_hidden(local Operand *inputs, bool busy, global const Mail *mail, uint tag, Grid *grid) {
  int words[HIDDEN_PAIRS];
  UNROLL for (int i = 0; i < HIDDEN_PAIRS; i++) {
    words[i] = busy && ITEM + i * GROUP < INNER / 2 ? LETTER(mail->hidden, ITEM + i * GROUP) : NO_LETTER;
  }
  RECEIVE(words, HIDDEN_PAIRS, mail, tag, grid);
  UNROLL for (int i = 0; i < HIDDEN_PAIRS; i++) {
    if (ITEM + i * GROUP < INNER / 2)
      put2(inputs + 2 * (ITEM + i * GROUP), unpack(words[i]));
  }
}
