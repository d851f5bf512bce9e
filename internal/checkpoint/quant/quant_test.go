package quant

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRowOfKnownValues(t *testing.T) {
	for _, test := range []struct {
		name  string
		src   []float32
		want  []int8
		scale float32
	}{
		{"halves go to even", []float32{254, -254, 1, 3, -5, 2.9}, []int8{127, -127, 0, 2, -2, 1}, 2},
		{"zeros", []float32{0, 0}, []int8{0, 0}, 0},
		{"subnormal", []float32{1e-44, -1e-39}, []int8{0, 0}, 0},
	} {
		got, scales := slices.Repeat([]int8{9}, len(test.src)), []float32{9}
		Row(got, scales, test.src)
		if !slices.Equal(got, test.want) || scales[0] != test.scale {
			t.Errorf("%s: got %v × %v, want %v × %v", test.name, got, scales[0], test.want, test.scale)
		}
	}
}

func TestEachBlockUsesItsRangeAndErrsByHalfAStep(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for n := 1; n <= 3*Block+1; n++ {
		src := make([]float32, n)
		for i := range src {
			src[i] = float32(random.NormFloat64() * math.Pow(100, float64(i/Block-1)))
		}
		dst, scales := make([]int8, n), make([]float32, Blocks(n))
		Row(dst, scales, src)
		for i, v := range src {
			scale := float64(scales[i/Block])
			if got := float64(dst[i]) * scale; math.Abs(got-float64(v)) > 0.5001*scale {
				t.Fatalf("length %d: value %d is %v, want %v within half of %v", n, i, got, v, scale)
			}
		}
		for block, scale := range scales {
			values := dst[block*Block : min((block+1)*Block, n)]
			if peak := max(int(slices.Max(values)), -int(slices.Min(values))); peak < 126 || peak > 127 {
				t.Fatalf("length %d: block %d reaches %d, want 126 or 127", n, block, peak)
			}
			if math.Float32bits(scale)&0xffff != 0 {
				t.Fatalf("length %d: scale %v is not a bfloat16", n, scale)
			}
		}
	}
}
