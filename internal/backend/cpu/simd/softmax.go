package simd

import "math"

// The exponential of less than expFloor is taken as 0. It would vanish from any
// sum, and its products could be subnormal, which some processors do slowly.
const expFloor = -60

// sumChunk is how many terms are added in float32 before the sum moves to a
// float64. Over a whole vocabulary the small terms would be lost.
const sumChunk = 512

// Max returns the highest of x, or -Inf if it is empty. A NaN may be passed over.
func (k *Kernels) Max(x []float32) float32 {
	n := wholeVectors(len(x))
	return max(k.maximum(x[:n]), maximumGo(x[n:]))
}

// Exp sets dst to exp((x − shift) × scale), and returns the sum: a softmax but
// for its division. No x may be above shift. dst may be x.
func (k *Kernels) Exp(dst, x []float32, shift, scale float32) float32 {
	n := wholeVectors(len(x))
	return k.exp(dst[:n], x[:n], shift, scale) + expGo(dst[n:], x[n:], shift, scale)
}

// SumExp returns the sum of exp((x − shift) × scale) over the x that are not below
// floor. No x may be above shift. A NaN gives NaN.
func (k *Kernels) SumExp(x []float32, floor, shift, scale float32) float64 {
	n := wholeVectors(len(x))
	sum := float64(sumExpGo(x[n:], floor, shift, scale))
	for i := 0; i < n; i += sumChunk {
		sum += float64(k.sumExp(x[i:min(i+sumChunk, n)], floor, shift, scale))
	}
	return sum
}

// SumXExp returns the sum of (x − shift) × exp(x − shift), from which entropy
// follows. No x may be above shift.
func (k *Kernels) SumXExp(x []float32, shift float32) float64 {
	n := wholeVectors(len(x))
	sum := float64(sumXExpGo(x[n:], shift))
	for i := 0; i < n; i += sumChunk {
		sum += float64(k.sumXExp(x[i:min(i+sumChunk, n)], shift))
	}
	return sum
}

func maximumGo(x []float32) float32 {
	largest := float32(math.Inf(-1))
	for _, v := range x {
		if v > largest {
			largest = v
		}
	}
	return largest
}

func flooredExp(v float32) float32 {
	if v < expFloor {
		return 0
	}
	return float32(math.Exp(float64(v)))
}

func expGo(dst, x []float32, shift, scale float32) float32 {
	for i, v := range x {
		dst[i] = flooredExp((v - shift) * scale)
	}
	return sumGo(dst[:len(x)])
}

func sumExpGo(x []float32, floor, shift, scale float32) float32 {
	var sum float64
	for _, v := range x {
		if !(v < floor) {
			sum += float64(flooredExp((v - shift) * scale))
		}
	}
	return float32(sum)
}

func sumXExpGo(x []float32, shift float32) float32 {
	var sum float64
	for _, v := range x {
		sum += float64(max(v-shift, expFloor) * flooredExp(v-shift))
	}
	return float32(sum)
}
