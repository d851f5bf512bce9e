package simd

import (
	"unsafe"

	"github.com/gptpipe/gptpipe/internal/quant"
)

// A Product multiplies rows of activations by a strip of weights:
//
//	Dst[row][:Strip] = Bias + Σ X[row][i] × Weights[i][:Strip]
//
// Each sum runs over its inputs in order, so a row's result does not depend on
// the rows beside it. A Product that is reused causes no allocation.
type Product struct {
	Format  Format
	Weights [Panels][]byte
	Depth   int // inputs, as [Format.Depth] rounds them
	Bias    *[Strip]float32

	Rows    int
	X       []float32 // for float weights
	XInt16  []int16   // for Int8 weights, from [Kernels.ToInt16]
	XScales []float32 // with XInt16, one for each row
	XStride int       // values from one row to the next

	Dst        []float32
	DstStride  int
	Accumulate bool // add to Dst

	// Next is the distance in bytes from each panel to the one that the caller
	// will want after it, which is fetched meanwhile. 0 means that it follows
	// directly.
	Next int

	tile tile
}

// streamAhead is how far a product that reads its weights only once fetches
// ahead of itself, in bytes: enough to cover the latency of memory.
const streamAhead = 1024

// TileRows returns the number of rows that share one reading of the weights.
func (k *Kernels) TileRows() int { return len(k.multiply[F32]) }

// Multiply computes a product.
func (k *Kernels) Multiply(p *Product) {
	panelBytes := p.Format.PanelBytes(p.Depth)
	t := &p.tile
	for i, panel := range p.Weights {
		_ = panel[panelBytes-1]
		t.panels[i] = unsafe.Pointer(&panel[0])
	}
	_ = p.Dst[(p.Rows-1)*p.DstStride+Strip-1]
	last := (p.Rows-1)*p.XStride + p.Depth - 1
	if p.Format == Int8 {
		_, _ = p.XInt16[last], p.XScales[p.Rows-1]
		t.xStride, t.steps = 2*p.XStride, p.Depth/quant.Block
	} else {
		_ = p.X[last]
		t.xStride, t.steps = 4*p.XStride, p.Depth/floatStep
	}
	_, stepBytes := p.Format.step()
	t.bias, t.dstStride, t.accumulate = &p.Bias[0], 4*p.DstStride, 0
	if p.Accumulate {
		t.accumulate = 1
	}

	kernels := k.multiply[p.Format]
	tiles, ahead, share := 1, p.Next, 0
	t.drift = 0
	if p.Rows > len(kernels) {
		// Only the first tile would wait for memory, so each fetches its share
		// of the next panel, moving through it more slowly than through this one.
		tiles = (p.Rows + len(kernels) - 1) / len(kernels)
		share = panelBytes / tiles
		t.drift = (stepBytes+tiles-1)/tiles - stepBytes
		if ahead == 0 {
			ahead = panelBytes
		}
	} else if ahead == 0 {
		ahead = streamAhead
	}
	for row := 0; row < p.Rows; tiles, ahead = tiles-1, ahead+share {
		rows := min(p.Rows-row, len(kernels))
		if tiles == 2 || tiles == 3 { // a tile of very few rows is slow
			rows = (p.Rows - row + tiles - 1) / tiles
		}
		if p.Format == Int8 {
			t.x, t.scales = unsafe.Pointer(&p.XInt16[row*p.XStride]), &p.XScales[row]
		} else {
			t.x = unsafe.Pointer(&p.X[row*p.XStride])
		}
		t.dst, t.ahead = &p.Dst[row*p.DstStride], ahead
		kernels[rows-1](t)
		row += rows
	}
}

// goTileRows is the most rows of a tile in plain Go.
const goTileRows = 8

// at returns the memory that lies so many bytes past p.
func at[T, P any](p *P, bytes int) *T { return (*T)(unsafe.Add(unsafe.Pointer(p), bytes)) }

// start returns a row's outputs for one panel, set to what its sums start from.
func (t *tile) start(row, panel int) *[Lanes]float32 {
	dst := at[[Lanes]float32](t.dst, row*t.dstStride+panel*Lanes*4)
	for lane, bias := range at[[Lanes]float32](t.bias, panel*Lanes*4) {
		if t.accumulate != 0 {
			bias += dst[lane]
		}
		dst[lane] = bias
	}
	return dst
}

// A halfTable holds the value of every IEEE half, for want of an instruction.
type halfTable [1 << 16]float32

// widen returns n inputs' weights of a float panel, from the given input on, as
// float32. It uses buffer if they are not that already.
func (h *halfTable) widen(f Format, buffer [][Lanes]float32, panel unsafe.Pointer, from, n int) [][Lanes]float32 {
	if f == F32 {
		return unsafe.Slice((*[Lanes]float32)(panel), from+n)[from:]
	}
	for i, halves := range unsafe.Slice((*[Lanes]uint16)(panel), from+n)[from:] {
		wide := &buffer[i]
		for lane := 0; lane < Lanes; lane += 4 {
			wide[lane], wide[lane+1], wide[lane+2], wide[lane+3] = h[halves[lane]], h[halves[lane+1]], h[halves[lane+2]], h[halves[lane+3]]
		}
	}
	return buffer[:n]
}

// addProducts adds Σ x[i] × weights[i] to sums, with eight sums in registers.
func addProducts(sums *[Lanes]float32, x []float32, weights [][Lanes]float32) {
	for half := 0; half < Lanes; half += 8 {
		s := (*[8]float32)(sums[half:])
		s0, s1, s2, s3, s4, s5, s6, s7 := s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]
		for i, v := range x[:len(weights)] {
			w := (*[8]float32)(weights[i][half:])
			s0, s1, s2, s3 = s0+v*w[0], s1+v*w[1], s2+v*w[2], s3+v*w[3]
			s4, s5, s6, s7 = s4+v*w[4], s5+v*w[5], s6+v*w[6], s7+v*w[7]
		}
		*s = [8]float32{s0, s1, s2, s3, s4, s5, s6, s7}
	}
}

func multiplyFloatGo(t *tile, h *halfTable, f Format, rows int) {
	var (
		buffer [64][Lanes]float32
		sums   [goTileRows]*[Lanes]float32
	)
	depth := t.steps * floatStep
	for panel, weights := range t.panels {
		for row := range rows {
			sums[row] = t.start(row, panel)
		}
		for from := 0; from < depth; from += len(buffer) {
			wide := h.widen(f, buffer[:], weights, from, min(len(buffer), depth-from))
			for row := range rows {
				addProducts(sums[row], unsafe.Slice((*float32)(unsafe.Add(t.x, row*t.xStride)), depth)[from:], wide)
			}
		}
	}
}

func multiplyInt8Go(t *tile, rows int) {
	for panel, weights := range t.panels {
		blocks := unsafe.Slice((*int8Block)(weights), t.steps)
		for row, rowScale := range unsafe.Slice(t.scales, rows) {
			dst := t.start(row, panel)
			x := unsafe.Slice((*[quant.Block / 2][2]int16)(unsafe.Add(t.x, row*t.xStride)), t.steps)
			for b := range blocks {
				for lane := 0; lane < Lanes; lane += 4 {
					var s0, s1, s2, s3 int32
					for i, pair := range &x[b] {
						x0, x1, w := int32(pair[0]), int32(pair[1]), (*[4][2]int8)(blocks[b].pairs[i][lane:])
						s0 += x0*int32(w[0][0]) + x1*int32(w[0][1])
						s1 += x0*int32(w[1][0]) + x1*int32(w[1][1])
						s2 += x0*int32(w[2][0]) + x1*int32(w[2][1])
						s3 += x0*int32(w[3][0]) + x1*int32(w[3][1])
					}
					for i, sum := range [...]int32{s0, s1, s2, s3} {
						dst[lane+i] += float32(sum) * rowScale * blocks[b].scale(lane+i)
					}
				}
			}
		}
	}
}
