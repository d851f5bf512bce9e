// MMAs whose operands go from memory straight to registers, 64 deep at a time.
//
// A dot product's terms may come in any order. So in place of the MMA's usual layout, each lane loads whole
// 16-byte pieces, with the same permutation of the depth in both operands.
#include "primitives/primitives.h"

// 64 consecutive f16 of each of 8 rows, spread over a warp. A lane has those of the row LANE / 4
// from LANE % 4 × 8 on, and from 32 further. In a product's rows, but not its columns, the middle two words
// of each vec are swapped. An MMA needs its operands in consecutive registers, and in that order they are.
typedef struct {
  uint4 first, second;
} Chunk;

// The word of a row's Chunk that holds a pair of f16.
INLINE uint swapped_word(uint pair) { return pair ^ ((pair ^ pair >> 1) & 1) * 3; }

INLINE float4 multiply_piece(float4 sums, uint4 upper, uint4 lower, uint4 columns, local Scratch *scratch) {
  sums = mma_16x8(sums, (uint4)(upper.x, lower.x, upper.z, lower.z), columns.lo, scratch);
  return mma_16x8(sums, (uint4)(upper.y, lower.y, upper.w, lower.w), columns.hi, scratch);
}

// The product of 16 rows and 8 columns.
INLINE float4 multiply_16_rows(Chunk upper, Chunk lower, Chunk columns, local Scratch *scratch) {
  const float4 sums = multiply_piece(0, upper.first, lower.first, columns.first, scratch);
  return multiply_piece(sums, upper.second, lower.second, columns.second, scratch);
}

// The same for 8 rows. Half of each piece's depth is put in the MMA's upper 8 rows, and half in its lower 8.
// That gives two independent chains of two MMAs, in place of one chain of four. Only the upper results of one
// are used, and the lower results of the other.
INLINE float2 multiply_8_rows(Chunk rows, Chunk columns, local Scratch *scratch) {
  float4 upper = mma_16x8(0, rows.first, columns.first.lo, scratch);
  float4 lower = mma_16x8(0, rows.first, columns.first.hi, scratch);
  upper = mma_16x8(upper, rows.second, columns.second.lo, scratch);
  lower = mma_16x8(lower, rows.second, columns.second.hi, scratch);
  return upper.lo + lower.hi;
}

// Over the four lanes that share a row.
INLINE float quad_sum(float v, local Scratch *scratch) {
  v += other_lane_value(v, 1, scratch);
  return v + other_lane_value(v, 2, scratch);
}

INLINE float quad_max(float v, local Scratch *scratch) {
  v = fmax(v, other_lane_value(v, 1, scratch));
  return fmax(v, other_lane_value(v, 2, scratch));
}

INLINE uint word_of(uint4 v, int n) { return n == 0 ? v.x : n == 1 ? v.y : n == 2 ? v.z : v.w; }
