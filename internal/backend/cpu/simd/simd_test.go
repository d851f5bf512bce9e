package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unsafe"
)

var (
	nan      = float32(math.NaN())
	minusInf = float32(math.Inf(-1))
)

// twins are the kernels in plain Go.
func twins() *Kernels { return &Kernels{isa: Go, table: tableGo()} }

// eachISA runs a test on every instruction set that the processor has.
func eachISA(t *testing.T, test func(*testing.T, *Kernels, *rand.Rand)) {
	for _, isa := range Available() {
		t.Run(isa.String(), func(t *testing.T) {
			k, err := For(isa)
			if err != nil {
				t.Fatal(err)
			}
			test(t, k, rand.New(rand.NewPCG(1, 2)))
		})
	}
}

// guarded returns n values that end at a guard page.
func guarded[T any](t testing.TB, n int) []T {
	var value T
	return Reinterpret[T](guardedBytes(t, n*int(unsafe.Sizeof(value))))
}

func randomise(x []float32, random *rand.Rand, deviation float64) []float32 {
	for i := range x {
		x[i] = float32(deviation * random.NormFloat64())
	}
	return x
}

// near is false for a NaN.
func near[A, B float32 | float64](got A, want B, tolerance float64) bool {
	return float64(got) == float64(want) || math.Abs(float64(got)-float64(want)) <= tolerance*(1+math.Abs(float64(want)))
}

func allNear(got, want []float32, tolerance float64) bool {
	return slices.EqualFunc(got, want, func(a, b float32) bool { return near(a, b, tolerance) })
}

func TestBestIsTheLastAvailable(t *testing.T) {
	available := Available()
	t.Logf("this processor runs %v", available)
	if k, err := For(Best); err != nil || k.ISA() != available[len(available)-1] {
		t.Errorf("For(Best) gave %v, %v; want the last of %v", k, err, available)
	}
}

func TestAMissingInstructionSetIsRefusedByName(t *testing.T) {
	missing := NEON
	if slices.Contains(Available(), NEON) {
		missing = AVX2
	}
	if _, err := For(missing); err == nil || !strings.Contains(err.Error(), "no "+missing.String()) {
		t.Errorf("For(%v) gave %v", missing, err)
	}
}
