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
// read8, write8, write2, put2
//               move floats from and to Operands in global (read, write) or local (put) memory
// put_halves8   the same for 8 f16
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
// For MMAs whose operands go from memory straight to registers; see chunk.h.
//
// mma_16x8      one mma.sync, 16 deep, of fragments of f16. Its sums are the first two pairs above
// lane_value    the value that another lane gives
// other_lane_value
//               the same, for the lane whose number differs from this one's by an XOR with a mask
// warp_any      whether a condition holds in any lane. The twins need all items at each call, so there
//               it says whether it holds in any item of the group
// any_polling   the same, for the condition of a polling loop, so that the lanes leave it together. With
//               the twins each item polls by itself, so there it returns the item's own condition
// opaque, opaque_pointer
//               their argument, which the compiler must then keep as one value. It would otherwise split an
//               address into terms, and add them up again in 64 bits at each use
// low_halves, high_halves
//               the first f16 of each of two words, or the second
// load_once     16 bytes that the L1 cache should not keep
// sync_warp     a barrier among a warp's lanes, which also orders their accesses to local memory
//
// For dequantise.h:
//
// permute_bytes 4 of the 8 bytes of two words, each chosen by a hexadecimal digit, the lowest first
// and_or        x & mask | bits
// scale_halves  two f16, each times the first f16 of another word, plus its second
//
// Between groups:
//
// store_relaxed, store_relaxed2, store_relaxed4, load_relaxed2, load_relaxed4
//             write and read 1, 2 or 4 words, bypassing any cache that other groups do not see
// fence       orders the item's earlier reads and writes before its later ones, for all groups
// arrive      adds 1 to a count, after all that the group wrote (a release)
// arrivals    reads that count, before all that the group will read (an acquire)
// prefetch_line, prefetch_bytes, prefetch_by_warp
//             prefetch into the L2 cache: 128 bytes, or a range as a group or as a warp
// prefetch_l1 prefetch 128 bytes into the L1 cache
// read_clock  the device's clock in nanoseconds, or 0 if it cannot be read
#include "primitives/weights.h"

#if COMPUTE_CAPABILITY
#include "primitives/nvidia.h"
#else
#include "primitives/portable.h"
#endif
