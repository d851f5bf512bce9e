package recorder

import (
	"math"
	"math/bits"
	"time"
)

// Each doubling is cut into 64 buckets, so a bucket's middle is within 0.8% of
// all that it holds.
const (
	bucketBits = 6
	buckets    = 1 << bucketBits
)

// A histogram gives percentiles of any number of durations. It takes 512 bytes
// for each doubling that it has seen.
type histogram struct {
	count             int64
	shortest, longest time.Duration
	// Octave 0 counts 0 to 63 ns exactly. Octave n starts at 64 << (n-1).
	octaves [64 - bucketBits]*[buckets]int64
}

func (h *histogram) add(d time.Duration) {
	d = max(d, 0)
	if h.count == 0 {
		h.shortest = d
	}
	h.count, h.shortest, h.longest = h.count+1, min(h.shortest, d), max(h.longest, d)

	octave := bits.Len64(uint64(d) >> bucketBits)
	if h.octaves[octave] == nil {
		h.octaves[octave] = new([buckets]int64)
	}
	h.octaves[octave][d>>max(octave-1, 0)%buckets]++
}

// quantile returns the least duration that is not exceeded by the share q of all.
func (h *histogram) quantile(q float64) time.Duration {
	rank := int64(math.Ceil(q * float64(h.count)))
	for octave, counts := range h.octaves {
		if counts == nil {
			continue
		}
		for bucket, count := range counts {
			if rank -= count; rank > 0 {
				continue
			}
			if octave == 0 {
				return time.Duration(bucket)
			}
			width := time.Duration(1) << (octave - 1)
			return min(max(time.Duration(buckets+bucket)*width+width/2, h.shortest), h.longest)
		}
	}
	return 0
}
