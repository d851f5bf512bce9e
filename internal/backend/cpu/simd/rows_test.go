package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"
)

// A rowCall runs a kernel on x, with room for outputs of the same length, and
// returns all that it computed.
type rowCall func(k *Kernels, x, dst []float32, ints []int16, halves []uint16) []float32

func floatsOf[T int16 | uint16 | uint32 | int | float64](values ...T) []float32 {
	var floats []float32
	for _, v := range values {
		floats = append(floats, float32(v))
	}
	return floats
}

// Every length up to four vectors and a bit, at every alignment. At one of the
// alignments the data ends at a guard page; at the others a write past the end
// would change what follows it.
func TestRowKernelsMatchTheirTwins(t *testing.T) {
	const longest, exact, rounded = 4*Lanes + 3, 0, 2e-6
	tests := []struct {
		name      string
		tolerance float64
		call      rowCall
	}{
		{"LayerNorm", 10 * rounded, func(k *Kernels, x, dst []float32, _ []int16, _ []uint16) []float32 {
			k.LayerNorm(dst, x, x, x, 1e-5)
			return slices.Clone(dst)
		}},
		{"RMSNorm", rounded, func(k *Kernels, x, dst []float32, _ []int16, _ []uint16) []float32 {
			gain := slices.Clone(x)
			slices.Reverse(gain)
			k.RMSNorm(dst, x, gain, 1e-5)
			return slices.Clone(dst)
		}},
		{"Rotate", rounded, func(k *Kernels, x, dst []float32, _ []int16, _ []uint16) []float32 {
			sin := slices.Clone(x)
			slices.Reverse(sin)
			copy(dst, x[1:])
			k.Rotate(dst[len(dst)%2:], x[len(x)%2:], sin)
			return slices.Clone(dst)
		}},
		{"ToInt16", exact, func(k *Kernels, x, _ []float32, ints []int16, _ []uint16) []float32 {
			scale := k.ToInt16(ints, x)
			return append(floatsOf(ints...), scale)
		}},
		{"ToF16", exact, func(k *Kernels, x, _ []float32, _ []int16, halves []uint16) []float32 {
			k.ToF16(halves, x)
			return floatsOf(halves...)
		}},
		{"Exp", rounded, func(k *Kernels, x, dst []float32, _ []int16, _ []uint16) []float32 {
			sum := k.Exp(dst, x, k.Max(x), 0.7)
			return append(slices.Clone(dst), sum, k.Max(x))
		}},
		{"SumExp and SumXExp", rounded, func(k *Kernels, x, _ []float32, _ []int16, _ []uint16) []float32 {
			return floatsOf(k.SumExp(x, 0.5, k.Max(x), 0.3), k.SumXExp(x, k.Max(x)))
		}},
		{"Count and Find", exact, func(k *Kernels, x, _ []float32, _ []int16, _ []uint16) []float32 {
			return floatsOf(k.Count(x, x[0]), k.Count(x, 100), k.Find(x, k.Max(x)), k.Find(x, 3), k.Find(x, 100))
		}},
		{"FindContender", exact, func(k *Kernels, x, _ []float32, _ []int16, _ []uint16) []float32 {
			d := Draw{Key: uint64(len(x)) << 29, Floor: -1, Shift: 2, Scale: 0.5, Threshold: 3}
			return floatsOf(k.FindContender(x, 0, d), k.FindContender(x, len(x)/3, d), k.FindContender(x, len(x), d))
		}},
		{"Read", exact, func(k *Kernels, x, dst []float32, _ []int16, _ []uint16) []float32 {
			copy(dst, x[1:])
			dst[len(dst)-1] = 1
			return floatsOf(k.Read(x, dst, dst), k.Read(dst, x, dst), k.Read(dst, dst, x))
		}},
	}
	eachISA(t, func(t *testing.T, k *Kernels, random *rand.Rand) {
		const room = longest + Lanes
		x, dst, ints, halves := guarded[float32](t, room), guarded[float32](t, room), guarded[int16](t, room), guarded[uint16](t, room)
		twins := twins()
		for _, test := range tests {
			for n := 1; n <= longest; n++ {
				for end := room; end > room-Lanes; end-- {
					randomise(x, random, 2)
					clear(dst)
					clear(ints)
					clear(halves)
					got := test.call(k, x[end-n:end], dst[end-n:end], ints[end-n:end], halves[end-n:end])
					if end < room && (dst[end] != 0 || ints[end] != 0 || halves[end] != 0) {
						t.Fatalf("%s of %d values wrote past the end", test.name, n)
					}
					want := test.call(twins, x[end-n:end], make([]float32, n), make([]int16, n), make([]uint16, n))
					if !allNear(got, want, test.tolerance) {
						t.Fatalf("%s of %d values, %d before the guard:\n got %v\nwant %v", test.name, n, room-end, got, want)
					}
				}
			}
		}
	})
}

func TestHalvesMatchAnIndependentLibrary(t *testing.T) {
	// Every half, the points midway between, and the floats next to those.
	var values []float32
	for bits := range 1 << 16 {
		want := float16.Frombits(uint16(bits)).Float32()
		got := FromF16(uint16(bits))
		if math.IsNaN(float64(want)) && math.IsNaN(float64(got)) {
			continue
		}
		if math.Float32bits(got) != math.Float32bits(want) {
			t.Fatalf("FromF16(%#x) is %v, want %v", bits, got, want)
		}
		middle := want/2 + float16.Frombits(uint16(bits+1)).Float32()/2
		values = append(values, want, middle, math.Nextafter32(middle, 0), math.Nextafter32(middle, 2*middle))
	}
	values = append(values, 65519.996, 65520, 1e38, -1e-45, nan)
	check := func(t *testing.T, convert func([]uint16, []float32)) {
		halves := make([]uint16, len(values))
		convert(halves, values)
		for i, v := range values {
			if got, want := float16.Frombits(halves[i]), float16.Fromfloat32(v); got != want && (!got.IsNaN() || !want.IsNaN()) {
				t.Fatalf("%v became %#x, want %#x", v, got.Bits(), want.Bits())
			}
		}
	}
	check(t, ToF16)
	eachISA(t, func(t *testing.T, k *Kernels, _ *rand.Rand) { check(t, k.ToF16) })
}

func TestExpIsAccurateDownToItsFloor(t *testing.T) {
	eachISA(t, func(t *testing.T, k *Kernels, _ *rand.Rand) {
		x, got := make([]float32, 1<<14), make([]float32, 1<<14)
		for i := range x {
			x[i] = expFloor * float32(i) / float32(len(x))
		}
		copy(x[1:], []float32{-61, -90, -200, -1e30, minusInf})
		k.Exp(got, x, 0, 1)
		for i, v := range x {
			want := math.Exp(float64(v))
			if v < expFloor {
				want = 0
			}
			if !(math.Abs(float64(got[i])-want) <= 2.4e-7*want) || v == 0 && got[i] != 1 {
				t.Fatalf("exp(%v) is %v, want %v", v, got[i], want)
			}
		}
	})
}

func TestSumExpKeepsTheSmallTermsOfAVocabulary(t *testing.T) {
	eachISA(t, func(t *testing.T, k *Kernels, _ *rand.Rand) {
		x := slices.Repeat([]float32{-17}, 50257) // each is less than half a unit in the last place of 1
		x[0] = 0
		if got, want := k.SumExp(x, minusInf, 0, 1), 1+50256*math.Exp(-17); !near(got, want, 1e-6) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestValuesThatAreNotFiniteShow(t *testing.T) {
	eachISA(t, func(t *testing.T, k *Kernels, random *rand.Rand) {
		for _, bad := range []float32{nan, -minusInf} {
			for i := range 2*Lanes + 1 {
				x := randomise(make([]float32, 2*Lanes+1), random, 1)
				x[i] = bad
				if sumExp := k.SumExp(x, -math.MaxFloat32, k.Max(x), 1); !math.IsNaN(sumExp) {
					t.Fatalf("with %v at %d the sumExp is %v", bad, i, sumExp)
				}
				if scale := k.ToInt16(make([]int16, len(x)), x); scale <= math.MaxFloat32 {
					t.Fatalf("with %v at %d the scale is %v", bad, i, scale)
				}
			}
		}
	})
}

func TestLayerNormOfARowWithAnOutlier(t *testing.T) {
	eachISA(t, func(t *testing.T, k *Kernels, random *rand.Rand) {
		x := randomise(make([]float32, 768), random, 0.1)
		x[138] = 2000
		var mean, variance float64
		for _, v := range x {
			mean += float64(v) / 768
		}
		for _, v := range x {
			variance += math.Pow(float64(v)-mean, 2) / 768
		}
		got := make([]float32, len(x))
		k.LayerNorm(got, x, slices.Repeat([]float32{3}, 768), slices.Repeat([]float32{-1}, 768), 1e-5)
		for i, v := range x {
			if want := 3*(float64(v)-mean)/math.Sqrt(variance+1e-5) - 1; !near(got[i], want, 1e-6) {
				t.Fatalf("value %d is %v, want %v", i, got[i], want)
			}
		}
	})
}

func TestActivationsMatchTheirDefinitions(t *testing.T) {
	eachISA(t, func(t *testing.T, k *Kernels, random *rand.Rand) {
		for _, test := range []struct {
			name  string
			apply func([]float32, int, int)
			want  func(float64) float64
		}{
			{"GELUTanh", k.GELUTanh, func(v float64) float64 {
				return v / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(v+0.044715*v*v*v)))
			}},
			{"GELUErf", k.GELUErf, func(v float64) float64 { return v / 2 * math.Erfc(-v/math.Sqrt2) }},
			{"SiLU", k.SiLU, func(v float64) float64 { return v / (1 + math.Exp(-v)) }},
			{"Multiply", func(x []float32, rows, stride int) {
				k.Multiply(x, rows, stride, slices.Repeat([]float32{-3}, rows*Strip), Strip)
			}, func(v float64) float64 { return -3 * v }},
			{"ReLU", k.ReLU, func(v float64) float64 { return math.Max(v, 0) }},
		} {
			for rows := 1; rows <= Lanes; rows++ {
				stride := Strip + rows - 1
				x := randomise(guarded[float32](t, (rows-1)*stride+Strip), random, 3)
				copy(x, []float32{0, 14, -14, 60, -60, 1e15, -1e15, nan})
				before := slices.Clone(x)
				test.apply(x, rows, stride)
				for i, v := range before {
					want := float64(v)
					if i%stride < Strip {
						want = test.want(want)
					}
					if !near(x[i], want, 5e-7) && (!math.IsNaN(want) || !math.IsNaN(float64(x[i]))) {
						t.Fatalf("%s: value %d of %d rows went from %v to %v, want %v", test.name, i, rows, v, x[i], want)
					}
				}
			}
		}
	})
}
