// Flag-tagged hand-off: how a phase passes its results to the next without a
// barrier across groups. NCCL's low-latency (LL) protocol works in the same way.
//
// Each 32-bit word of data is stored together with a 32-bit tag, in one 64-bit
// write that cannot be seen in part. The tag names the launch and the block. A
// reader polls until the tags are those that it expects, so the data is its own
// signal, and a hand-off costs one trip to the L2 cache and one back.
//
// Every block reuses the buffers. That is safe because each output of a GEMV depends on
// all its inputs: a buffer's next writer cannot have its own inputs until every reader
// of the old contents has sent its results. An earlier launch's words never match, since
// the host advances the tag by BLOCKS + 1 for each launch, and clears the buffers before
// the tag wraps.
//
// Polling needs all groups to run at once, which OpenCL does not promise. So a wait may
// time out. It then returns garbage and sets report->stalled, which ends the other
// waits. select leaves the sequence's history alone, and the host runs the cycle again,
// kernel by kernel.
#include "fused/grid.h"
#include "ops/top_k.h"

typedef struct {
  ulong qkv[ATTENTION_WIDTH / 2 + KV_WIDTH]; // pairs of f16
  ulong attended[ATTENTION_WIDTH / 2];       // pairs of f16
  ulong after_attention[WIDTH];              // the residual stream, as floats
  ulong intermediate[INNER / 2];             // pairs of f16
  ulong after_block[WIDTH];                  // the residual stream, as floats
  // For split-KV: a part's output as pairs of f16, then its log-sum-exp and padding.
  ulong splits[HEADS][SPLITS][HEAD_SIZE / 2 + 4];
  // Of each group's logits. These have no tags, and are read behind a barrier.
  ArgmaxLse argmax_lse[GROUP_COUNT];
} HandOff;

typedef char hand_off_fits_its_buffer[sizeof(HandOff) <= HAND_OFF_BYTES ? 1 : -1];

INLINE void send(global ulong *buffer, uint index, uint word, uint tag) {
  store_relaxed(buffer + index, upsample(tag, word));
}

// For each i below count that is `wanted`, waits for the tagged word at `address`
// and leaves it in words[i]; the others get 0. It is a macro because `wanted` and
// `address` are expressions of i. All loads of a round are in flight together.
#define RECEIVE(words, count, wanted, address, tag, grid)                           \
  do {                                                                              \
    ulong tagged[count];                                                            \
    UNROLL                                                                          \
    for (int i = 0; i < (count); i++)                                               \
      tagged[i] = upsample(tag, 0u);                                                \
    if (!COMPUTE_CAPABILITY)                                                        \
      sync_group(); /* a simulator runs items in turn: let the others send first */ \
    for (int spins = 1;; spins++) {                                                 \
      uint wrong = 0;                                                               \
      UNROLL                                                                        \
      for (int i = 0; i < (count); i++) {                                           \
        if (wanted)                                                                 \
          tagged[i] = load_relaxed(address);                                        \
      }                                                                             \
      UNROLL                                                                        \
      for (int i = 0; i < (count); i++)                                             \
        wrong |= (uint)(tagged[i] >> 32) ^ (tag);                                   \
      if (!wrong || timed_out(grid, spins))                                         \
        break;                                                                      \
    }                                                                               \
    UNROLL                                                                          \
    for (int i = 0; i < (count); i++)                                               \
      words[i] = (uint)tagged[i];                                                   \
  } while (0)

// The residual stream travels with its even columns first, so that neighbouring
// items, which hold a pair each, read neighbouring words.
INLINE void send_residual(global ulong *buffer, uint pair, float2 x, uint tag) {
  send(buffer, pair, as_uint(x.x), tag);
  send(buffer, WIDTH / 2 + pair, as_uint(x.y), tag);
}

INLINE void receive_residual(float2 x[ITEM_PIECES], global const ulong *buffer, uint tag, const Grid *grid) {
  uint words[2 * ITEM_PIECES];
  RECEIVE(words, 2 * ITEM_PIECES, has_piece(i / 2, WIDTH),
          buffer + ITEM + (i / 2 * GROUP_SIZE + i % 2 * WIDTH / 2), tag, grid);
  UNROLL
  for (int n = 0; n < ITEM_PIECES; n++)
    x[n] = as_float2((uint2)(words[2 * n], words[2 * n + 1]));
}
