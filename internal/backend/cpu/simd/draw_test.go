package simd_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
)

// The kernels restate backend.Uniform, which they cannot import.
func TestContendersAreFewAndIncludeEveryWinner(t *testing.T) {
	random, logits := rand.New(rand.NewPCG(1, 2)), make([]float32, 50257)
	for i := range logits {
		logits[i] = float32(2 * random.NormFloat64())
	}
	d := simd.Draw{Key: backend.DrawKey(7, 3), Floor: -3, Shift: 1, Scale: 1.25, Threshold: 7}
	for _, isa := range simd.Available() {
		k, err := simd.For(isa)
		if err != nil {
			t.Fatal(err)
		}
		contenders := make(map[int]bool)
		for i := k.FindContender(logits, 0, d); i < len(logits); i = k.FindContender(logits, i+1, d) {
			contenders[i] = true
		}
		winners := 0
		for i, logit := range logits {
			score := float64((logit-d.Shift)*d.Scale) - math.Log(-math.Log(float64(backend.Uniform(d.Key, int32(i)))))
			if logit >= d.Floor && score >= float64(d.Threshold) {
				winners++
				if !contenders[i] {
					t.Fatalf("%v: token %d scores %v and was passed over", isa, i, score)
				}
			}
		}
		if winners < 100 || len(contenders) > winners*3/2 {
			t.Errorf("%v: %d contenders for %d winners", isa, len(contenders), winners)
		}
	}
}
