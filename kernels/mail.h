// How the phases of a solo launch hand over their results, without barriers.
//
// A letter is 64 bits, written and read at once: a word of data, and a tag that
// names the launch and the block. A reader looks until the tags are those it
// expects, so the data is its own signal, and a hand-over takes one trip to the
// shared cache and one back.
//
// A box is written again in the next block. All its readers are done by then,
// since only groups with work read, and the next block needs all of that work.
#include "fused.h"
#include "leaders.h"

typedef struct {
  ulong qkv[3 * ATTENDED / 2];               // pairs of f16
  ulong attended[ATTENDED / 2];              // pairs of f16
  ulong projected[STREAM];                   // the residual stream after attention
  ulong hidden[INNER / 2];                   // pairs of f16
  ulong stream[STREAM];                      // the residual stream between blocks
  ulong splits[HEADS][SPLITS][HEAD / 2 + 4]; // pairs of f16, then the logarithm of the softmax's denominator
  Survey surveys[GROUPS];                    // of each group's logits; not letters, but behind a barrier
} Mail;

typedef char mail_fits_its_buffer[sizeof(Mail) <= MAIL_BYTES ? 1 : -1];

INLINE void send(global ulong *box, uint index, uint word, uint tag) {
  post(box + index, upsample(tag, word));
}

// For each i below count that is `wanted`, waits for the letter at `address` and
// leaves its word in words[i]; the others get 0. Both are expressions of i.
#define RECEIVE(words, count, wanted, address, tag, grid)                       \
  do {                                                                          \
    ulong letters[count];                                                       \
    UNROLL                                                                      \
    for (int i = 0; i < (count); i++)                                           \
      letters[i] = upsample(tag, 0u);                                           \
    if (!VENDOR)                                                                \
      meet(); /* where items take turns, the group's own letters must be out */ \
    for (int looks = 1;; looks++) {                                             \
      uint wrong = 0;                                                           \
      UNROLL                                                                    \
      for (int i = 0; i < (count); i++) {                                       \
        if (wanted)                                                             \
          letters[i] = peek(address);                                           \
      }                                                                         \
      UNROLL                                                                    \
      for (int i = 0; i < (count); i++)                                         \
        wrong |= (uint)(letters[i] >> 32) ^ (tag);                              \
      if (!wrong || gives_up(grid, looks))                                      \
        break;                                                                  \
    }                                                                           \
    UNROLL                                                                      \
    for (int i = 0; i < (count); i++)                                           \
      words[i] = (uint)letters[i];                                              \
  } while (0)
