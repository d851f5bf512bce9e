// What the fused launches share: where the tensors lie in the master, and how
// groups wait for each other.
//
// A launch has GROUPS groups, one for each compute unit. OpenCL does not promise
// that they run side by side, so every wait is bounded. One that runs out marks
// the report as stalled and goes on with whatever it has; the host then discards
// the cycle and all behind it, and runs them again as coils.
//
// Constants: BLOCKS, BLOCK_BYTES, the offsets AT_* of block 0's tensors and of
// the others, SCALE and SCALE_BY_BLOCK.
#include "product.h"

#define UNIT ((int)get_group_id(0))

INLINE global const float *vector_at(global const uchar *master, size_t offset) {
  return (global const float *)(master + offset);
}

// The weights, bias and norm of one product.
INLINE Product tensors_of(global const uchar *master, int block, int phase) {
  global const uchar *coil = master + (size_t)block * BLOCK_BYTES;
  switch (phase) {
  case QKV:
    return (Product){.weights = coil + AT_QKV,
                     .bias = vector_at(coil, AT_QKV_BIAS),
                     .gain = vector_at(coil, AT_QKV_GAIN),
                     .shift = vector_at(coil, AT_QKV_SHIFT)};
  case PROJECTION:
    return (Product){.weights = coil + AT_PROJECTION, .bias = vector_at(coil, AT_PROJECTION_BIAS)};
  case UP:
    return (Product){.weights = coil + AT_UP,
                     .bias = vector_at(coil, AT_UP_BIAS),
                     .gain = vector_at(coil, AT_UP_GAIN),
                     .shift = vector_at(coil, AT_UP_SHIFT)};
  case DOWN:
    return (Product){.weights = coil + AT_DOWN, .bias = vector_at(coil, AT_DOWN_BIAS)};
  default:
    return (Product){.weights = master + AT_HEAD,
                     .gain = vector_at(master, AT_HEAD_GAIN),
                     .shift = vector_at(master, AT_HEAD_SHIFT)};
  }
}

// Asks for a block's norms and biases, which lie together before its matrices.
// Block BLOCKS has the last norm.
INLINE void prefetch_vectors(global const uchar *master, int block) {
  if (UNIT == GROUPS - 1)
    prefetch_bytes(master + AT_QKV_GAIN + (size_t)block * BLOCK_BYTES,
                   block < BLOCKS ? AT_QKV - AT_QKV_GAIN : AT_HEAD_SHIFT + STREAM * 4 - AT_HEAD_GAIN);
}

INLINE float attention_scale(int block) { return SCALE_BY_BLOCK ? SCALE / (block + 1) : SCALE; }

typedef struct {
  global Plan *plan;
  global Report *report;
  int patience;
  int stamps;    // place of the next clock reading, or 0 if this item takes none
  uint expected; // arrivals at the latest barrier
} Grid;

INLINE Grid join_grid(global Plan *plan, global Report *report) {
  return (Grid){plan, report, plan->patience, UNIT == 0 && ITEM == 0 ? plan->stamps : 0, 0};
}

// Reads the clock between two phases, if the cycle is profiled.
INLINE void stamp(Grid *grid) {
  if (grid->stamps)
    *report_at(grid->report, grid->stamps++) = cycles();
}

// Says whether a wait that has looked so many times must end. Once one has, the
// others soon follow.
INLINE bool gives_up(const Grid *grid, int looks) {
  if (looks % 256 != 0)
    return false;
  volatile global uint *stalled = &grid->report->stalled;
  if (looks >= grid->patience)
    *stalled = 1;
  return *stalled;
}

// The two halves of a barrier across all groups. Loads that do not depend on it
// go between them.
INLINE void reach_barrier(Grid *grid) {
  meet_globally();
  grid->expected += GROUPS;
  if (ITEM == 0)
    arrive(&grid->plan->arrivals);
}

// It tells item 0 whether it gave up.
INLINE bool pass_barrier(const Grid *grid) {
  bool gave_up = false;
  for (int looks = 1; ITEM == 0 && !gave_up && arrivals(&grid->plan->arrivals) < grid->expected; looks++)
    gave_up = gives_up(grid, looks);
  meet_globally();
  return gave_up;
}

// Passes the barrier before select, and tells all items whether every group has
// reached it. If not, the logits may still change, which select must not see.
INLINE bool pass_last_barrier(Grid *grid, local Scratch *scratch) {
  const bool gave_up = group_max(pass_barrier(grid), scratch);
  stamp(grid);
  return !gave_up;
}
