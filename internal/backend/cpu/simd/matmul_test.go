package simd

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

var formatNames = [formats]string{"f32", "f16", "int8"}

// randomMatmul returns a matmul whose every buffer ends at a guard page, and
// the weights as its panels hold them. Its strides put the rows at odd alignments.
func randomMatmul(t testing.TB, k *Kernels, random *rand.Rand, f Format, rows, inputs int) (*Matmul, [][]float32) {
	p := &Matmul{Format: f, Rows: rows, Depth: f.Depth(inputs), DstStride: Strip + 1}
	p.XStride = p.Depth + 1
	p.Bias = (*[Strip]float32)(randomise(guarded[float32](t, Strip), random, 1))
	p.Dst = randomise(guarded[float32](t, (rows-1)*p.DstStride+Strip), random, 1)
	p.X = randomise(guarded[float32](t, (rows-1)*p.XStride+p.Depth), random, 1)
	p.XInt16, p.XScales = guarded[int16](t, len(p.X)), guarded[float32](t, rows)
	for row := range rows {
		p.XScales[row] = k.ToInt16(p.XInt16[row*p.XStride:], p.X[row*p.XStride:][:p.Depth])
	}
	var weights [][]float32
	for i := range p.Weights {
		p.Weights[i] = guardedBytes(t, f.PanelBytes(p.Depth))
		k.Pack(f, p.Weights[i], randomise(make([]float32, Lanes*inputs), random, 1/math.Sqrt(float64(inputs))), inputs, inputs)
		for lane := range Lanes {
			weights = append(weights, make([]float32, inputs))
			Unpack(f, weights[len(weights)-1], p.Weights[i], lane)
		}
	}
	return p, weights
}

// plainMatmul returns what p.Dst should become, from sums in float64.
func plainMatmul(p *Matmul, weights [][]float32) []float32 {
	want := slices.Clone(p.Dst)
	for row := range p.Rows {
		for output, w := range weights {
			sum := float64(p.Bias[output])
			if p.Accumulate {
				sum += float64(want[row*p.DstStride+output])
			}
			for i := range w {
				x := float64(p.X[row*p.XStride+i])
				if p.Format == Int8 {
					x = float64(p.XInt16[row*p.XStride+i]) * float64(p.XScales[row])
				}
				sum += x * float64(w[i])
			}
			want[row*p.DstStride+output] = float32(sum)
		}
	}
	return want
}

func TestPanelsGiveBackTheirWeights(t *testing.T) {
	eachISA(t, func(t *testing.T, k *Kernels, random *rand.Rand) {
		for f, tolerance := range [formats]float64{F32: 0, F16: 1.0 / (1 << 11), Int8: 5.0 / 254} {
			for _, inputs := range []int{1, 63, 64, 65, 130} {
				const outputs = Lanes - 3
				f, rows := Format(f), randomise(make([]float32, outputs*inputs), random, 1)
				panel, got := guardedBytes(t, f.PanelBytes(f.Depth(inputs))), make([]float32, f.Depth(inputs))
				k.Pack(f, panel, rows, inputs, inputs)
				for lane := range Lanes {
					want := make([]float32, len(got)) // the padding is zeros
					if lane < outputs {
						copy(want, rows[lane*inputs:][:inputs])
					}
					if Unpack(f, got, panel, lane); !allNear(got, want, tolerance) {
						t.Fatalf("%s, lane %d:\n got %v\nwant %v", formatNames[f], lane, got, want)
					}
				}
			}
		}
	})
}

func TestMatmulMatchesItsTwinAndPlainSums(t *testing.T) {
	eachISA(t, func(t *testing.T, k *Kernels, random *rand.Rand) {
		twins := twins()
		for f := range formats {
			for rows := 1; rows <= 3*k.TileRows()+1; rows++ {
				for i, inputs := range []int{1, 4, 5, 17, 63, 64, 65, 200} {
					p, weights := randomMatmul(t, k, random, f, rows, inputs)
					p.Accumulate = (rows+i)%2 == 0
					want, twin := plainMatmul(p, weights), *p
					twin.Dst = slices.Clone(p.Dst)
					twins.Matmul(&twin)
					if k.Matmul(p); !allNear(p.Dst, want, 3e-6) || !allNear(p.Dst, twin.Dst, 3e-6) {
						t.Fatalf("%s, %d rows of %d:\n got %v\ntwin %v\nwant %v", formatNames[f], rows, inputs, p.Dst, twin.Dst, want)
					}
				}
			}
		}
	})
}

func TestWideningTheWeightsChangesNoResult(t *testing.T) {
	eachISA(t, func(t *testing.T, k *Kernels, random *rand.Rand) {
		k.widens = true
		for _, inputs := range []int{1, 7, 64, 201} {
			p, _ := randomMatmul(t, k, random, F16, widenTiles*k.TileRows()+1, inputs)
			k.Matmul(p)
			want := slices.Clone(p.Dst)
			randomise(p.Dst[:Strip], random, 1)
			p.Scratch = guarded[float32](t, p.Depth*Strip)
			if k.Matmul(p); !slices.Equal(p.Dst, want) || slices.Max(p.Scratch) == 0 {
				t.Fatalf("%d inputs, with scratch up to %v:\n got %v\nwant %v", inputs, slices.Max(p.Scratch), p.Dst, want)
			}
		}
	})
}

func TestTheLargestInt8BlockDoesNotOverflow(t *testing.T) {
	eachISA(t, func(t *testing.T, k *Kernels, random *rand.Rand) {
		p, _ := randomMatmul(t, k, random, Int8, 1, 64)
		for _, panel := range p.Weights {
			k.Pack(Int8, panel, slices.Repeat([]float32{-127}, Lanes*64), 64, 64)
		}
		p.XScales[0], p.Bias = k.ToInt16(p.XInt16, slices.Repeat([]float32{-1}, 64)), new([Strip]float32)
		if k.Matmul(p); !allNear(p.Dst, slices.Repeat([]float32{64 * 127}, Strip), 1e-6) {
			t.Errorf("got %v, want %v", p.Dst, 64*127)
		}
	})
}

func TestPVMatmulSumsItsPositionsAndNoOthers(t *testing.T) {
	eachISA(t, func(t *testing.T, k *Kernels, random *rand.Rand) {
		for _, f := range []Format{F32, F16} {
			for positions := 1; positions <= 2*PagePositions+1; positions++ {
				for rows := 1; rows <= k.TileRows(); rows++ {
					m, want := randomPVMatmul(t, k, random, f, rows, positions)
					if k.PVMatmul(m); !allNear(m.Dst, want, 5e-6) {
						t.Fatalf("%s, %d rows of %d:\n got %v\nwant %v", formatNames[f], rows, positions, m.Dst, want)
					}
				}
			}
		}
	})
}

// randomPVMatmul also returns the result, from sums in float64. Its pages are out
// of order, and hold NaN past the last position.
func randomPVMatmul(t *testing.T, k *Kernels, random *rand.Rand, f Format, rows, positions int) (*PVMatmul, []float32) {
	panelBytes, pages := f.PanelBytes(PagePositions), (positions+PagePositions-1)/PagePositions
	m := &PVMatmul{
		Format: f, Rows: rows, Positions: positions, PageBytes: PVPanels * panelBytes,
		XStride: positions + 1, DstStride: PVWidth + 1,
		Values: guardedBytes(t, pages*PVPanels*panelBytes), Pages: guarded[int32](t, pages),
		Scales: randomise(guarded[float32](t, rows), random, 0.5),
	}
	m.X = randomise(guarded[float32](t, (rows-1)*m.XStride+positions), random, 1)
	m.Dst = guarded[float32](t, (rows-1)*m.DstStride+PVWidth)
	sums := make([]float64, len(m.Dst))
	for i, page := range random.Perm(pages) {
		m.Pages[i] = int32(page)
		for panel := range PVPanels {
			values := slices.Repeat([]float32{nan}, Lanes*PagePositions)
			for lane := range Lanes {
				for j := range min(PagePositions, positions-i*PagePositions) {
					v := float64(random.IntN(512)-256) / 128 // exact in f16
					values[lane*PagePositions+j] = float32(v)
					for row := range rows {
						sums[row*m.DstStride+panel*Lanes+lane] += v * float64(m.X[row*m.XStride+i*PagePositions+j]) * float64(m.Scales[row])
					}
				}
			}
			k.Pack(f, m.Values[page*m.PageBytes+panel*panelBytes:], values, PagePositions, PagePositions)
		}
	}
	return m, floatsOf(sums...)
}

func TestAShortBufferPanicsBeforeTheAssembly(t *testing.T) {
	eachISA(t, func(t *testing.T, k *Kernels, random *rand.Rand) {
		for name, shorten := range map[string]func(*Matmul){
			"Dst":     func(p *Matmul) { p.Dst = p.Dst[1:] },
			"X":       func(p *Matmul) { p.X = p.X[1:] },
			"Weights": func(p *Matmul) { p.Weights[2] = p.Weights[2][1:] },
		} {
			func() {
				defer func() {
					if recover() == nil {
						t.Errorf("a short %s went unnoticed", name)
					}
				}()
				p, _ := randomMatmul(t, k, random, F16, 2, 8)
				shorten(p)
				k.Matmul(p)
			}()
		}
	})
}

// BenchmarkMatmul times one core on weights that are in its cache.
func BenchmarkMatmul(b *testing.B) {
	const inputs = 768
	for _, isa := range Available() {
		k, _ := For(isa)
		for f := range formats {
			for _, rows := range []int{1, 16, 96} {
				b.Run(fmt.Sprintf("%v/%s/%d", isa, formatNames[f], rows), func(b *testing.B) {
					p, _ := randomMatmul(b, k, rand.New(rand.NewPCG(1, 2)), f, rows, inputs)
					p.Dst, p.DstStride = guarded[float32](b, rows*Strip), Strip
					p.Scratch = guarded[float32](b, inputs*Strip)
					for b.Loop() {
						k.Matmul(p)
					}
					b.ReportMetric(2*float64(b.N)*float64(rows*inputs*Strip)/float64(b.Elapsed()), "Gop/s")
				})
			}
		}
	}
}
