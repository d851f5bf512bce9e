// Everything that a vendor can do faster than plain OpenCL C. Each primitive
// has two bodies: inline PTX in nvidia.h, and a twin in portable.h with which
// any device runs the same kernels.
//
// Every item of a group must reach each call that takes a Scratch.
//
// Operand       the type of a matrix product's inputs: f16 on tensor cores, else float
// lanes_sum     the sum over each run of `lanes` items, a power of two up to 32, given to all of them
// lanes_max     the same for the maximum
// group_sum     the sum over the group, given to all
// group_max     the same for the maximum
// pack, unpack  two floats as two f16 in a word; narrow8 and widen8 do the same for eight
// read8, write8, write2, put8, put2
//               move floats from and to Operands in global (read, write) or local (put) memory
// stage8, stage_halves8
//               start to copy 8 values to local memory; commit_stage ends a batch of copies, and
//               AWAIT_STAGES(n) waits until at most n batches are unfinished
//
// Products of tiles in local memory. A warp holds a 16 × 16 tile of sums as a
// float8 in each lane: with row = LANE / 4 and column = LANE % 4 × 2, its pairs
// are at (row, column), (row + 8, column), (row, column + 8), (row + 8, column + 8).
//
// load_rows     16 rows × STEP of a [row][depth] tile
// load_columns  16 columns × STEP of a [column][depth] tile
// load_across   the same from a [depth][column] tile
// multiply      adds their product to the sums
//
// Products that stream weights from global memory, a chunk at a time.
//
// load_chunk      a warp's share: 64 weights of each of 8 consecutive rows
// load_inputs     64 inputs of the row LANE / 4, or of the one 8 below it
// multiply_chunk  adds their product to 16 × 8 sums: the first two pairs above
// place_inputs    puts the lane's pair of a single row's 64 inputs in local memory,
//                 and meet_warp makes them visible to its warp
// dot_chunk       adds their product to sums, of which dot_result gives that of row
//                 LANE / 4 to every fourth lane
//
// Between groups:
//
// post, peek  write and read 64 bits at once, past any cache that other groups do not see
// arrive      counts one up, after all that the group wrote
// arrivals    reads that count, before all that the group will read
// prefetch_line, prefetch_bytes
//             ask the cache that all groups share for 128 bytes, or as a group for a range
// cycles      the compute unit's clock, or 0 if it cannot be read
#include "weights.h"

#if VENDOR
#include "nvidia.h"
#else
#include "portable.h"
#endif
