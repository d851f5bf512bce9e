package simd

import "math"

// The activations work in place on the first [Strip] values of several rows,
// stride values apart, so that they can be a matmul's epilogue.

// GELUTanh applies GELU in its tanh form.
func (k *Kernels) GELUTanh(x []float32, rows, stride int) {
	// (1 + tanh(u)) / 2 is the sigmoid of 2u.
	const linear = 2 * math.Sqrt2 / math.SqrtPi
	k.swish(firstStrip(x, rows, stride), rows, stride, linear, linear*0.044715)
}

// GELUErf applies GELU in its exact form.
func (k *Kernels) GELUErf(x []float32, rows, stride int) {
	k.geluErf(firstStrip(x, rows, stride), rows, stride)
}

// SiLU multiplies each value by its sigmoid.
func (k *Kernels) SiLU(x []float32, rows, stride int) {
	k.swish(firstStrip(x, rows, stride), rows, stride, 1, 0)
}

// ReLU sets negative values to 0.
func (k *Kernels) ReLU(x []float32, rows, stride int) {
	k.relu(firstStrip(x, rows, stride), rows, stride)
}

// Multiply multiplies each value by the one in the same place of by, as a gate does.
func (k *Kernels) Multiply(x []float32, rows, stride int, by []float32, byStride int) {
	for row := range rows {
		values := x[row*stride:][:Strip]
		k.rescale(values, values, by[row*byStride:][:Strip], 1)
	}
}

// firstStrip checks that x holds every row, and returns the first.
func firstStrip(x []float32, rows, stride int) []float32 {
	_ = x[(rows-1)*stride+Strip-1]
	return x[:Strip]
}

// eachValue applies f to rows of len(x) values, which lie within x's capacity.
func eachValue(x []float32, rows, stride int, f func(float64) float64) {
	for row := range rows {
		values := x[row*stride : row*stride+len(x)]
		for i, v := range values {
			values[i] = float32(f(float64(v)))
		}
	}
}

// swishGo multiplies each v by the sigmoid of linear × v + cubic × v³. That is
// SiLU, and with the cubic term GELU's tanh form.
func swishGo(x []float32, rows, stride int, linear, cubic float32) {
	eachValue(x, rows, stride, func(v float64) float64 {
		return v / (1 + math.Exp(min(-v*(float64(linear)+float64(cubic)*v*v), -expFloor)))
	})
}

func geluErfGo(x []float32, rows, stride int) {
	eachValue(x, rows, stride, func(v float64) float64 { return v * (1 + math.Erf(v/math.Sqrt2)) / 2 })
}

func reluGo(x []float32, rows, stride int) {
	eachValue(x, rows, stride, func(v float64) float64 { return max(v, 0) })
}
