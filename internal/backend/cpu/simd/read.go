package simd

import "math"

// Read loads every value of three slices of one length, side by side, as fast
// as memory gives them. It returns their bits combined by exclusive or.
func (k *Kernels) Read(a, b, c []float32) uint32 {
	n := wholeVectors(len(a))
	return math.Float32bits(k.read(a[:n], b[:n], c[:n])) ^ math.Float32bits(readGo(a[n:], b[n:], c[n:]))
}

func readGo(a, b, c []float32) float32 {
	var bits uint32
	b, c = b[:len(a)], c[:len(a)]
	for i := range a {
		bits ^= math.Float32bits(a[i]) ^ math.Float32bits(b[i]) ^ math.Float32bits(c[i])
	}
	return math.Float32frombits(bits)
}
