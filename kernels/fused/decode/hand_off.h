// Flag-tagged hand-off: how a phase passes its results to the next without a barrier across groups.
//
// A buffer holds the sentinel EMPTY in every word until its writer stores a result there, and a reader polls
// until no word is EMPTY. So the data is its own flag, and a hand-off costs one trip to the L2 cache and one
// back. NCCL's low-latency (LL) protocol does the same with a flag beside each word, which doubles the
// bytes. EMPTY, which the host defines, is a NaN both as a float and as two f16, but not the one that
// arithmetic gives.
//
// A buffer must be erased (filled with EMPTY) before it is used again. There are five generations of buffers,
// and block b uses generation b % 5. The groups that compute a part of QKV erase them, each its share:
//
//   1. Once such a group has received block b + 1's input, nobody reads block b's buffers any more,
//      since that input depends on the results of all their readers.
//   2. So the group erases its share of them as block b + 2 starts, and passes a fence before block b + 3.
//   3. They are next touched by a group that has received some input in block b + 4. Each of those depends
//      on all of block b + 3's QKV, and so comes after every such fence.
//
// A group that has no work in the blocks goes straight to the LM head, so the head's input has a generation
// of its own. A launch leaves all buffers erased.
//
// Polling needs all groups to run at once, which OpenCL does not promise. So a wait may
// time out. It then returns garbage and sets report->stalled, which ends the other
// waits. select leaves the sequence's history alone, and the host erases the buffers and runs the cycle
// again, kernel by kernel.

#define QKV_WORDS (ATTENTION_WIDTH / 2 + KV_WIDTH)
#define SPLIT_WORDS (HEAD_SIZE / 2 + 4)

STATIC_ASSERT(erasing_has_time_to_finish, GENERATIONS >= 5);

typedef struct {
  int first, end;
} Range;

typedef struct {
  uint input[WIDTH];                  // the residual stream, as floats
  uint qkv[1 + QK_NORM][QKV_WORDS];   // pairs of f16; with QK norm, before it and after
  uint attended[ATTENTION_WIDTH / 2]; // pairs of f16
  uint after_attention[WIDTH];        // the residual stream, as floats
  uint intermediate[INNER / 2];       // pairs of f16
} RowResults;

typedef struct {
  RowResults rows[MOST_ROWS];
  // For split-KV: a group's output for each head as pairs of f16, then its log-sum-exp four times.
  uint splits[CEIL(GROUP_COUNT, 8) * 8][TASK_HEADS][SPLIT_WORDS];
} Generation;

typedef struct {
  Generation generations[GENERATIONS + 1];
  ArgmaxLse argmax_lse[GROUP_COUNT][GROUP_SIZE]; // of each item's logits; read after a barrier
} HandOff;

STATIC_ASSERT(hand_off_fits_its_buffer, sizeof(HandOff) <= HAND_OFF_BYTES);

// The offset of a block's generation in the HandOff, in bytes.
INLINE uint generation_of(uint block) {
  return (block < BLOCKS ? block % GENERATIONS : GENERATIONS) * (uint)sizeof(Generation);
}

// Erases the group's share of so many vecs of 4 words, which is in proportion to its share of QKV. `items`
// items divide the work, and this is the nth.
INLINE void erase(global void *buffer, uint vecs, Range qkv_tiles, uint nth, uint items) {
  const uint tiles = columns_of(QKV) / 8;
#pragma unroll 1
  for (uint vec = qkv_tiles.first * vecs / tiles + nth; vec < qkv_tiles.end * vecs / tiles; vec += items)
    store_relaxed4((global uint *)((global uchar *)buffer + 16 * vec), EMPTY);
}

INLINE uint highest_word(uint4 v) { return max(max(v.x, v.y), max(v.z, v.w)); }

// For each i below count that is `wanted`, waits for the 4 words at `address` and leaves them in vecs[i]. It
// is a macro because `wanted` and `address` are expressions of i. Only the first `used` may be wanted, and
// the compiler must know how many those are. Vecs go in pairs, which are wanted together. A round loads only
// the pairs that are still missing, and all its loads are in flight at once.
//
// The other vecs keep their values, which the caller must have set. All lanes of a warp must come here. They
// leave together, or they would run what follows one after another.
#define RECEIVE(vecs, count, used, wanted, address, grid)                                         \
  do {                                                                                            \
    global const uint *from_[count];                                                              \
    bool missing[CEIL(count, 2)];                                                                 \
    UNROLL                                                                                        \
    for (int i = 0; i < (count); i++)                                                             \
      from_[i] = (address), missing[i / 2] = (wanted);                                            \
    for (int spins = 1;; spins++) {                                                               \
      UNROLL                                                                                      \
      for (int i = 0; i < (count); i++) {                                                         \
        if (i < (used) && missing[i / 2])                                                         \
          (vecs)[i] = load_relaxed4(from_[i]);                                                    \
      }                                                                                           \
      bool waits = false;                                                                         \
      UNROLL                                                                                      \
      for (int i = 0; i < (count); i += 2) {                                                      \
        if (i < (used))                                                                           \
          waits |= missing[i / 2] &=                                                              \
              max(highest_word((vecs)[i]), highest_word((vecs)[min(i + 1, (count)-1)])) == EMPTY; \
      }                                                                                           \
      if (!any_polling(waits) || timed_out(grid, spins))                                          \
        break;                                                                                    \
    }                                                                                             \
  } while (0)

// The word that holds a column of the residual stream. Each 32 columns are permuted, so that four lanes which
// want 8 consecutive columns each can load 64 consecutive bytes at a time.
INLINE uint residual_word(uint column) { return (column & ~28) + (column & 4) * 4 + (column & 24) / 2; }
