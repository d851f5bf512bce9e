// The decode megakernel's local memory, and the offsets at which each item finds its inputs and its sums.

#define HALVES (TILE_ROWS / 8) // a lane has a row in each half of an MMA's 16

#define PASS_SUMS (PASS_TILES * HALVES * 32) // pairs of columns in a pass
#define MOMENTS_PITCH (WARPS + 2)            // the spare ones avoid bank conflicts

// An item runs the epilogue for the pair of columns LANE % 4, in this tile of a pass and this row of the
// partition.
#define EPILOGUE_TILE (WARP / HALVES)
#define EPILOGUE_ROW (WARP % HALVES * 8 + LANE / 4)

// What a warp needs of the plan in every attention phase.
typedef struct {
  int warps, splits; // as in WarpDivision
  int rounds;        // in which the group has a task
  int nth;           // this warp's number among its task's
  int has_prompts;
} AttentionPlan;

// A group's local memory.
typedef struct {
  union {
    float2 partial_sums[WARPS][PASS_SUMS];
    HeadResult attention[WARPS * TASK_HEADS > MOST_SPLITS ? WARPS *TASK_HEADS : MOST_SPLITS];
    TopKScratch top_k_scratch;
  } overlay ALIGNED;
  float2 moments[TILE_ROWS * MOMENTS_PITCH] ALIGNED; // for the norm
  // What is the same in every block is worked out once.
  Row rows[TILE_ROWS];
  Range tiles[LM_HEAD + 1]; // the tiles of 8 columns that the group computes in each matmul
  WarpTask first_tasks[WARPS];
  AttentionPlan attention_plans[WARPS];
  Scratch scratch;
} Shared;

// What the matmuls need of an item's number. Every instruction of a phase adds to the time of a token, so
// these are worked out once and stay in registers.
typedef struct {
  uint lane, row;      // LANE, and LANE / 4: its row of inputs, and its column of a tile
  uint depth;          // of its first input
  uint floats, halves; // the bytes from a Generation to that input, if inputs are of that type
  local float2 *moments, *warps_moments; // its row's, and its warp's among those
  local float2 *partial_sums;            // its first
  local const float2 *epilogue_sums;     // warp 0's partial sums of its pair of columns
  uint epilogue_column;                  // in a pass; past the end if it has no row
  uint epilogue_row;                     // the bytes from a Generation to that row
} Offsets;

INLINE Offsets offsets_of(int first_row, int rows, local Shared *shared) {
  const uint item = ITEM, lane = item % 32, warp = item / 32, row = lane / 4, row_bytes = sizeof(RowResults);
  const uint inputs = (first_row + row) * row_bytes + lane % 4 * 16;
  const bool has_row = EPILOGUE_ROW < rows;
  return (Offsets){opaque(lane),
                   opaque(row),
                   opaque(warp * CHUNK + lane % 4 * 8),
                   opaque(inputs + warp * CHUNK * 4),
                   opaque(inputs + warp * CHUNK * 2),
                   shared->moments + row * MOMENTS_PITCH,
                   shared->moments + row * MOMENTS_PITCH + warp,
                   shared->overlay.partial_sums[warp] + lane,
                   shared->overlay.partial_sums[0] + item,
                   opaque(has_row ? EPILOGUE_TILE * 8 + lane % 4 * 2 : PASS_TILES * 8),
                   opaque((first_row + EPILOGUE_ROW) * row_bytes)};
}
