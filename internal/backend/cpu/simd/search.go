package simd

import "math"

// Count returns how many of x are not below floor. x has at most 2²⁴ values.
func (k *Kernels) Count(x []float32, floor float32) int {
	n := wholeVectors(len(x))
	return int(k.count(x[:n], floor) + countGo(x[n:], floor))
}

// Find returns the index of the first x that is at least floor, or len(x).
func (k *Kernels) Find(x []float32, floor float32) int {
	i := k.skipBelow(x[:wholeVectors(len(x))], floor) // to the start of its vector
	return i + skipBelowGo(x[i:], floor)
}

// A Draw is a Gumbel-max draw under way. A token's score is
// (logit − Shift) × Scale − log(−log(u)), where u is its backend.Uniform.
type Draw struct {
	Key          uint64
	Floor        float32 // tokens with a lower logit take no part
	Shift, Scale float32
	Threshold    float32 // the score to beat
}

// FindContender returns the first token, from the given one on, whose score may
// reach d.Threshold, or len(logits). It rules out nearly all tokens by a cheap upper
// bound, which leaves the caller the exact scores of a few dozen to compute.
func (k *Kernels) FindContender(logits []float32, from int, d Draw) int {
	low, high := uint32(d.Key), uint32(d.Key>>32)
	x := logits[from:]
	from += k.skipToContender(x[:wholeVectors(len(x))], d.Floor, d.Shift, d.Scale, d.Threshold, uint32(from), low, high)
	return from + skipToContenderGo(logits[from:], d.Floor, d.Shift, d.Scale, d.Threshold, uint32(from), low, high)
}

func countGo(x []float32, floor float32) float32 {
	count := 0
	for _, v := range x {
		if !(v < floor) {
			count++
		}
	}
	return float32(count)
}

func skipBelowGo(x []float32, floor float32) int {
	for i, v := range x {
		if v >= floor {
			return i
		}
	}
	return len(x)
}

// skipToContenderGo bounds each token's noise from above. −log(u) ≥ 1 − u, so the
// noise is at most −log(1 − u); and the bits of a float, read as an integer,
// never exceed a straight-line function of its logarithm.
func skipToContenderGo(x []float32, floor, shift, scale, threshold float32, first, keyLow, keyHigh uint32) int {
	const (
		slope  = -math.Ln2 / (1 << 23)
		offset = (127+24)*math.Ln2 + 1e-3 // the excess covers rounding
	)
	for i, v := range x {
		bits := mix32(mix32((first+uint32(i))^keyLow) + keyHigh)
		rest := float32(^bits>>8 | 1) // (1 − u) × 2²⁴
		noise := float32(math.Float32bits(rest))*slope + offset
		if v >= floor && (v-shift)*scale+noise >= threshold {
			return i
		}
	}
	return len(x)
}

// mix32 is MurmurHash3's finaliser.
func mix32(x uint32) uint32 {
	x = (x ^ x>>16) * 0x85ebca6b
	x = (x ^ x>>13) * 0xc2b2ae35
	return x ^ x>>16
}
