package simd

// Rotate turns each pair of neighbours in x, as rotary positions do. For a pair
// that turns by an angle a, cos holds cos a twice, and sin holds −sin a and sin a.
func (k *Kernels) Rotate(x, cos, sin []float32) {
	n := wholeVectors(len(x))
	k.rotate(x[:n], cos[:n], sin[:n])
	rotateGo(x[n:], cos[n:], sin[n:])
}

func rotateGo(x, cos, sin []float32) {
	for i := 0; i < len(x); i += 2 {
		x[i], x[i+1] = x[i]*cos[i]+x[i+1]*sin[i], x[i+1]*cos[i+1]+x[i]*sin[i+1]
	}
}
