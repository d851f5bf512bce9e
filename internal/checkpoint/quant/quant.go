// Package quant holds the table of weight formats, and turns weights into int8 in
// the same way for every back end.
//
// At int8 a row is cut into blocks of [Block] values. Each block has a scale, and a
// weight stands for its int8 times that scale.
package quant

import "math"

// Block is the number of consecutive values of a row that share a scale.
const Block = 64

// Blocks returns the number of scales of a row of n values.
func Blocks(n int) int { return (n + Block - 1) / Block }

const (
	limit = 127 // -128 is unused, so that the range is symmetric

	// Below this a scale's reciprocal could overflow, so the block becomes zeros.
	smallestPeak = 1e-30

	// Adding this to a small float32 leaves the nearest integer in the low bits.
	rounder = 3 << 22

	signBit = 1 << 31
)

// Row quantises finite values. dst has room for len(src) values and scales for
// [Blocks] of that; the last block may be short.
//
// Each value is off by at most half its scale. The low 16 bits of every scale
// are zero, so a back end may store it as a bfloat16 and lose nothing.
func Row(dst []int8, scales []float32, src []float32) {
	for block := range Blocks(len(src)) {
		from, to := block*Block, min((block+1)*Block, len(src))
		scales[block] = quantise(dst[from:to], src[from:to])
	}
}

func quantise(dst []int8, src []float32) (scale float32) {
	var peakBits uint32 // magnitudes order as their bits do
	for _, v := range src {
		peakBits = max(peakBits, math.Float32bits(v)&^signBit)
	}
	peak := math.Float32frombits(peakBits)
	if peak < smallestPeak {
		clear(dst)
		return 0
	}
	// Rounding the scale up keeps the peak within the limit.
	scale = math.Float32frombits((math.Float32bits(peak/limit) + 0xffff) &^ 0xffff)
	inverse := 1 / scale
	dst = dst[:len(src)]
	for i, v := range src {
		// The conversion forbids a fused multiply-add, so all processors agree.
		dst[i] = int8(math.Float32bits(float32(v*inverse) + rounder))
	}
	return scale
}
