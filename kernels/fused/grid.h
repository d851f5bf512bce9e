// What the two megakernels share: where the tensors lie in the master, and a barrier
// across all groups.
//
// A launch has GROUP_COUNT groups, one for each compute unit. OpenCL does not promise
// that they run side by side, so every wait is bounded. One that times out marks
// the report as stalled and goes on with whatever it has; the host then discards
// the cycle and all that were queued after it, and runs them again as coils.
//
// Constants: BLOCKS and BLOCK_BYTES; TENSOR_OFFSET, which gives block 0's for a
// block's tensors; SCALE and SCALE_BY_BLOCK; FIRST_WINDOW and WINDOW_EVERY.
#include "ops/epilogue.h"

#define GROUP_ID ((int)get_group_id(0))

#ifndef BARRIER_ITEM
#define BARRIER_ITEM 0 // arrives and polls for its group
#endif

INLINE global const uchar *tensor_at(global const uchar *master, int block, int layer, int part) {
  const bool in_block = layer >= QKV && layer <= DOWN;
  return master + (in_block ? (size_t)block * BLOCK_BYTES : 0) + TENSOR_OFFSET(layer, part);
}

INLINE global const float *floats_at(global const uchar *master, int block, int layer, int part) {
  return has_tensor(layer, part) ? (global const float *)tensor_at(master, block, layer, part) : 0;
}

// The weights, bias and norm of one matmul.
INLINE Matmul layer_tensors(global const uchar *master, int block, int layer) {
  return (Matmul){.weights = tensor_at(master, block, layer, WEIGHT),
                  .bias = floats_at(master, block, layer, BIAS),
                  .gain = floats_at(master, block, layer, GAIN),
                  .shift = floats_at(master, block, layer, SHIFT)};
}

// Prefetches a block's norms and biases, which lie together before its matrices.
// The last norm lies where those of one more block would.
INLINE void prefetch_vectors(global const uchar *master, int block) {
  const int block_bytes = TENSOR_OFFSET(QKV, WEIGHT) - TENSOR_OFFSET(QKV, GAIN);
  const int last_bytes =
      TENSOR_OFFSET(LM_HEAD, RMS_NORM ? GAIN : SHIFT) + WIDTH * 4 - TENSOR_OFFSET(LM_HEAD, GAIN);
  if (GROUP_ID == 0)
    prefetch_bytes(tensor_at(master, block, QKV, GAIN), block < BLOCKS ? block_bytes : last_bytes);
}

INLINE float attention_scale(int block) { return SCALE_BY_BLOCK ? SCALE / (block + 1) : SCALE; }
INLINE bool has_window(int block) {
  return WINDOW && block >= FIRST_WINDOW && (block - FIRST_WINDOW) % WINDOW_EVERY == 0;
}

typedef struct {
  global Plan *plan;
  global Report *report; // has the stall flag, which later launches must see
  // Gets the results and the clock readings. It may be `report`. If it is another, the host can read it
  // while the next launch runs.
  global Report *own_report;
  int timestamps; // place of the next clock reading, or 0 if the cycle is not profiled
  uint expected;  // arrivals at the latest barrier
} Grid;

INLINE Grid join_grid(global Plan *plan, global Report *report, global Report *own_report) {
  return (Grid){plan, report, own_report, plan->timestamps, 0};
}

// Reads the clock between two phases, if the cycle is profiled. Every group calls this, and `reads` is true
// in one of them.
INLINE void timestamp(Grid *grid, bool reads) {
  if (UNLIKELY(grid->timestamps)) {
    if (reads && ITEM == BARRIER_ITEM)
      *report_at(grid->own_report, grid->timestamps) = read_clock();
    grid->timestamps++;
  }
}

// Says whether a warp's wait, which has polled so many times, must end. Once one has timed out, the others
// see the flag and end too.
INLINE bool timed_out(const Grid *grid, int spins) {
  if (!UNLIKELY(spins % 256 == 0))
    return false;
  volatile global uint *stalled = &grid->report->stalled;
  if (spins >= grid->plan->max_spins)
    *stalled = 1;
  return any_polling(*stalled);
}

// The two halves of a barrier across all groups. Loads that do not depend on it
// go between them.
INLINE void barrier_arrive(Grid *grid) {
  sync_group_global();
  grid->expected += GROUP_COUNT;
  if (ITEM == BARRIER_ITEM)
    arrive(&grid->plan->arrivals);
}

// Returns whether the wait timed out, but perhaps only in BARRIER_ITEM.
INLINE bool barrier_wait(const Grid *grid) {
  bool failed = false;
  for (int spins = 1;
       !failed && any_polling(ITEM == BARRIER_ITEM && arrivals(&grid->plan->arrivals) < grid->expected);
       spins++)
    failed = timed_out(grid, spins);
  sync_group_global();
  return failed;
}
