package simd

import (
	"unsafe"

	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
)

// A Matmul multiplies rows of activations by a strip of weights:
//
//	Dst[row][:Strip] = Bias + Σ X[row][i] × Weights[i][:Strip]
//
// With one row it is a GEMV. With more it is a GEMM, which takes the rows in
// register tiles of up to [Kernels.TileRows], each with its own micro-kernel.
//
// Each sum runs over its inputs in order, so a row's result does not depend on
// the rows beside it. A Matmul that is reused causes no allocation.
type Matmul struct {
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
	// will want after it, which is prefetched meanwhile. 0 means that it follows
	// directly.
	Next int

	// Scratch, if it has room for Depth × Strip values, speeds up many rows of
	// F16 on some processors. It does not change the result.
	Scratch []float32

	tile tile
}

// gemvPrefetch is the prefetch distance, in bytes, of a matmul with one tile of
// rows, which reads its weights only once. It covers the latency of memory.
const gemvPrefetch = 1024

// TileRows returns the number of rows that share one reading of the weights.
func (k *Kernels) TileRows() int { return len(k.matmul[F32]) }

// widenTiles is the fewest tiles that repay converting their weights beforehand.
const widenTiles = 5

// Matmul computes p.Dst.
func (k *Kernels) Matmul(p *Matmul) {
	t, format, panelBytes := &p.tile, p.Format, p.Format.PanelBytes(p.Depth)
	p.check(panelBytes)
	tileRows := k.TileRows()
	tiles := (p.Rows + tileRows - 1) / tileRows

	next := p.Next
	if next == 0 && tiles == 1 {
		next = gemvPrefetch
	} else if next == 0 {
		next = panelBytes
	}
	for i, panel := range p.Weights {
		t.panels[i], t.prefetch[i] = unsafe.Pointer(&panel[0]), next
	}
	if format == F16 && k.widens && tiles >= widenTiles && len(p.Scratch) >= p.Depth*Strip {
		format = F32
		for i, panel := range p.Weights {
			wide := p.Scratch[i*p.Depth*Lanes:][:p.Depth*Lanes]
			k.fromF16(wide, Reinterpret[uint16](panel[:panelBytes]))
			t.prefetch[i] += int(uintptr(t.panels[i]) - uintptr(unsafe.Pointer(&wide[0])))
			t.panels[i] = unsafe.Pointer(&wide[0])
		}
	}

	// Only the first tile of rows would wait for memory. So the prefetching of the
	// next panels is spread over all tiles: each covers an equal share of them, by
	// advancing its prefetch address more slowly than its loads.
	_, stepBytes := format.step()
	_, storedStepBytes := p.Format.step()
	share := 0
	if t.prefetchStep = 0; tiles > 1 {
		share, t.prefetchStep = panelBytes/tiles, (storedStepBytes+tiles-1)/tiles-stepBytes
	}
	t.bias, t.dstStride, t.accumulate = &p.Bias[0], 4*p.DstStride, 0
	if p.Accumulate {
		t.accumulate = 1
	}
	for row := 0; row < p.Rows; tiles-- {
		rows := min(p.Rows-row, tileRows)
		if tiles == 2 || tiles == 3 { // even them out: a tile of very few rows is slow
			rows = (p.Rows - row + tiles - 1) / tiles
		}
		t.dst = &p.Dst[row*p.DstStride]
		if format == Int8 {
			t.x, t.xStride, t.steps = unsafe.Pointer(&p.XInt16[row*p.XStride]), 2*p.XStride, p.Depth/quant.Block
			t.scales = &p.XScales[row]
		} else {
			t.x, t.xStride, t.steps = unsafe.Pointer(&p.X[row*p.XStride]), 4*p.XStride, p.Depth/floatStep
		}
		k.matmul[format][rows-1](t)
		for i := range t.prefetch {
			t.prefetch[i] += share
		}
		row += rows
	}
}

// check panics if the assembly would pass the end of a buffer.
func (p *Matmul) check(panelBytes int) {
	for _, panel := range p.Weights {
		_ = panel[panelBytes-1]
	}
	_ = p.Dst[(p.Rows-1)*p.DstStride+Strip-1]
	if last := (p.Rows-1)*p.XStride + p.Depth - 1; p.Format == Int8 {
		_, _ = p.XInt16[last], p.XScales[p.Rows-1]
	} else {
		_ = p.X[last]
	}
}
