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

typedef struct {
  ulong qkv[3 * ATTENDED / 2];          // pairs of f16
  ulong attended[SPLITS][ATTENDED / 2]; // pairs of f16, each over one split of the positions
  ulong projected[STREAM];              // the residual stream after attention
  ulong hidden[INNER / 2];              // pairs of f16
  ulong stream[STREAM];                 // the residual stream between blocks
  ulong log_mass[SPLITS][HEADS];        // of each split's softmax
} Mail;

typedef char mail_fits_its_buffer[sizeof(Mail) <= MAIL_BYTES ? 1 : -1];

#define NO_LETTER (-1)
#define LETTER(box, index) ((int)((global const ulong *)(box) - (global const ulong *)mail) + (index))

INLINE void send(global ulong *box, int index, uint word, uint tag) { post(box + index, upsample(tag, word)); }

// Waits for the letters words[i] = LETTER(…), or NO_LETTER, and replaces each with its word.
#define RECEIVE(words, count, mail, tag, grid)                                                               \
  do {                                                                                                       \
    meet(); /* a CPU runs items in turn, so the group's own letters must be out */ \
    ulong letters[count];                                                                                    \
    UNROLL for (int i = 0; i < (count); i++) letters[i] = upsample(tag, 0u);                                 \
    for (int looks = 1;; looks++) {                                                                          \
      uint wrong = 0;                                                                                        \
      UNROLL for (int i = 0; i < (count); i++) {                                                             \
        if (words[i] != NO_LETTER)                                                                           \
          letters[i] = peek((global const ulong *)(mail) + words[i]);                                        \
      }                                                                                                      \
      UNROLL for (int i = 0; i < (count); i++) wrong |= (uint)(letters[i] >> 32) ^ (tag);                    \
      if (!wrong || gives_up(grid, looks))                                                                   \
        break;                                                                                               \
    }                                                                                                        \
    UNROLL for (int i = 0; i < (count); i++) words[i] = (int)letters[i];                                     \
  } while (0)
