// Everything that a vendor can do faster than plain OpenCL C. Each primitive
// has two bodies: inline PTX in nvidia.h, and a twin in portable.h with which
// any device runs the same kernels.
//
// Every item of a group must reach each call that takes a Scratch.
//
// Operand       the type of a matmul's inputs: f16 on tensor cores, else float
// fast_exp, fast_exp2, fast_log, fast_recip
//               OpenCL's native functions where they are known to be accurate. The standard promises
//               nothing of them, and Intel's exp for CPUs is too coarse, so the twins are the full ones
// lanes_sum     the sum over each run of `lanes` items, a power of two up to 32, given to all of them
// lanes_max     the same for the maximum
// group_sum     the sum over the group, given to all
// group_max     the same for the maximum
// cos_sin_pi    the cosine and the sine of π × x, for x from −1 to 1
// times_sigmoid x × sigmoid(2u)
// pack, unpack  two floats as two f16 in a word; narrow8 and widen8 do the same for eight
// read8, write8, write2, put8, put2
//               move floats from and to Operands in global (read, write) or local (put) memory
// copy_async8, copy_halves_async8
//               start to copy 8 values to local memory; commit_copies ends a batch of copies, and
//               WAIT_COPIES(n) waits until at most n batches are unfinished
//
// GEMM on tiles in local memory, as by mma.sync. A warp holds a 16 × 16 tile of sums
// as a float8 in each lane: with row = LANE / 4 and column = LANE % 4 × 2, its pairs
// are at (row, column), (row + 8, column), (row, column + 8), (row + 8, column + 8).
//
// load_a             a fragment of 16 rows × MMA_DEPTH from a [row][depth] tile
// load_b             a fragment of 16 columns × MMA_DEPTH from a [column][depth] tile
// load_b_transposed  the same from a [depth][column] tile
// mma_16x16          adds the product of two fragments to the sums
//
// Matmuls whose weights go from global memory straight to registers. A chunk is 64
// consecutive weights of each of 8 consecutive outputs, spread over a warp.
//
// load_chunk      loads one
// load_inputs     64 inputs of the row LANE / 4, or of the one 8 below it
// multiply_chunk  adds their product to 16 × 8 sums: the first two pairs above
// place_inputs    puts the lane's pair of a single row's 64 inputs in local memory,
//                 and sync_warp makes them visible to its warp
// dot_chunk       adds their product to sums, of which dot_result gives that of output
//                 LANE / 4 to every fourth lane
//
// Between groups:
//
// store_relaxed, load_relaxed
//             write and read 64 bits at once, past any cache that other groups do not see
// arrive      adds 1 to a count, after all that the group wrote (a release)
// arrivals    reads that count, before all that the group will read (an acquire)
// prefetch_line, prefetch_bytes
//             prefetch into the L2 cache: 128 bytes, or as a group a range
// read_clock  the compute unit's clock, or 0 if it cannot be read
#include "primitives/weights.h"

#if COMPUTE_CAPABILITY
#include "primitives/nvidia.h"
#else
#include "primitives/portable.h"
#endif
