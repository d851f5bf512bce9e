package simd

import (
	"unsafe"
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
	X       []float32
	XStride int     // values from one row to the next
	Inputs  *Inputs // in place of X, where [Format.NeedsInputs]

	Dst        []float32
	DstStride  int
	Accumulate bool // add to Dst

	// Next is the distance in bytes from each panel to the one that the caller
	// will want after it, which is prefetched meanwhile. 0 means that it follows
	// directly.
	Next int

	// Scratch has [ScratchBytes], for weights that are converted once for many rows.
	Scratch []byte

	tile  tile
	zeros [Strip]float32
}

// sliceDepth is the most inputs in one call of a micro-kernel, so that a tile of
// rows stays in the L1 cache while the strip's panels pass.
const sliceDepth = 1024

// ScratchBytes is the size of [Matmul.Scratch].
const ScratchBytes = sliceDepth * Strip * 4

// gemvPrefetch is the prefetch distance, in bytes, of a matmul with one tile of
// rows, which reads its weights only once. It covers the latency of memory.
const gemvPrefetch = 1024

// TileRows returns the number of rows that share one reading of the weights.
func (k *Kernels) TileRows() int { return len(k.matmul[F32]) }

// MostBlockRows bounds what [Kernels.BlockRows] returns.
const MostBlockRows = 192

// BlockRows returns how many of a linear layer's rows to give one [Matmul]. They and two strips
// of weights, the one in use and the next, should fit the L2 cache. AMX takes more where they
// do, since it converts the weights anew for each block.
//
// A thread that works on two blocks has to fetch or prepare the inputs of both, and the others wait
// for it. So it makes up to twice as many blocks if the threads then divide evenly among them.
func (k *Kernels) BlockRows(f Format, rows, depth, threads int) int {
	most, multiple := MostBlockRows/2, k.TileRows()
	if k.takesTiles(f, rows) {
		if multiple = amxRows; depth <= 1536 {
			most = MostBlockRows
		}
	}
	fewest := divideUp(rows, most)
	for blocks := fewest; blocks <= min(2*fewest, threads); blocks++ {
		if size := roundUp(divideUp(rows, blocks), multiple); threads%divideUp(rows, size) == 0 {
			return size
		}
	}
	return roundUp(divideUp(rows, fewest), multiple)
}

// widenTiles is the fewest tiles that repay converting their weights beforehand.
const widenTiles = 5

// Matmul computes p.Dst. It panics before the assembly could pass the end of a buffer.
func (k *Kernels) Matmul(p *Matmul) {
	last := p.Format.PanelBytes(p.Depth) - 1
	for i := range p.Weights {
		_ = p.Weights[i][last]
	}
	_ = p.Dst[(p.Rows-1)*p.DstStride+Strip-1]
	switch {
	case !p.Format.NeedsInputs():
		k.multiplySlices(p, matmulPart{p.Format, p.Weights, p.Depth, p.X, p.XStride, p.Bias, p.Accumulate})
	case k.takesTiles(p.Format, p.Rows):
		k.gemmTiles(p)
	case p.Format == Int16:
		k.matmulInt16(p)
	default:
		k.matmulIntegers(p)
	}
	if p.Format.scheme().Offsets {
		k.addOffsets(p)
	}
}

// A matmulPart is some of a [Matmul]'s inputs with their weights, which are not quantised.
type matmulPart struct {
	format     Format
	weights    [Panels][]byte
	depth      int
	x          []float32
	xStride    int
	bias       *[Strip]float32
	accumulate bool
}

// rowWords returns the size of so many inputs in a matmulPart's x.
func (f Format) rowWords(inputs int) int {
	if f == Int16 {
		return inputs / int16Span * spanWords
	}
	return inputs
}

// multiplySlices cuts a part into equal slices of at most sliceDepth inputs.
func (k *Kernels) multiplySlices(p *Matmul, whole matmulPart) {
	f, part := whole.format, whole
	if whole.depth <= sliceDepth {
		k.gemm(p, &part)
		return
	}
	slice := roundUp(divideUp(whole.depth, divideUp(whole.depth, sliceDepth)), f.Depth(Lanes))
	for from := 0; from < whole.depth; from += slice {
		for i, panel := range whole.weights {
			part.weights[i] = panel[f.floatBytes(from):]
		}
		part.depth, part.x = min(slice, whole.depth-from), whole.x[f.rowWords(from):]
		k.gemm(p, &part)
		part.bias, part.accumulate = &p.zeros, true
	}
}

func (k *Kernels) gemm(p *Matmul, part *matmulPart) {
	t, format, panelBytes := &p.tile, part.format, part.format.floatBytes(part.depth)
	_ = part.x[(p.Rows-1)*part.xStride+format.rowWords(part.depth)-1]
	tiles := divideUp(p.Rows, k.TileRows())

	next := p.Next
	if next == 0 && tiles == 1 {
		if next = gemvPrefetch; format == Int16 && k.isa == AVX2 {
			next /= 2 // which is 3% faster on Zen 3
		}
	} else if next == 0 {
		next = panelBytes
	}
	for i, panel := range part.weights {
		t.panels[i], t.prefetch[i] = unsafe.Pointer(&panel[0]), next
	}
	if wideSize := 2 * panelBytes; format == F16 && k.widens && tiles >= widenTiles && len(p.Scratch) >= Panels*wideSize {
		format = F32
		for i, panel := range part.weights {
			wide := p.Scratch[i*wideSize:][:wideSize]
			k.fromF16(Reinterpret[float32](wide), Reinterpret[uint16](panel[:panelBytes]))
			t.panels[i], t.prefetch[i] = unsafe.Pointer(&wide[0]), next+address(panel)-address(wide)
		}
	}

	// Only the first tile of rows would wait for memory. So the prefetching of the
	// next panels is spread over all tiles: each covers an equal share of them, by
	// advancing its prefetch address more slowly than its loads.
	share, iteration, step := 0, floatStep, floatStep // the inputs of the inner loop, and of the outer one
	if format == Int16 {
		iteration, step = 2*floatStep, k.span(Int16)
		t.span, t.lastSpan = step, part.depth-(part.depth-1)&^(step-1)
	}
	if t.prefetchStep = 0; tiles > 1 {
		share, t.prefetchStep = panelBytes/tiles, divideUp(part.format.floatBytes(iteration), tiles)-format.floatBytes(iteration)
	}
	t.bias, t.dstStride, t.accumulate = &part.bias[0], 4*p.DstStride, 0
	if part.accumulate {
		t.accumulate = 1
	}
	t.xStride, t.steps = 4*part.xStride, divideUp(part.depth, step)
	for row := 0; row < p.Rows; tiles-- {
		rows := k.nextTile(p.Rows-row, tiles)
		t.dst, t.x = &p.Dst[row*p.DstStride], unsafe.Pointer(&part.x[row*part.xStride])
		k.matmul[format][rows-1](t)
		for i := range t.prefetch {
			t.prefetch[i] += share
		}
		row += rows
	}
}

// nextTile returns how many of the rows that are left the first of so many tiles takes.
func (k *Kernels) nextTile(rows, tiles int) int {
	if tiles == 2 || tiles == 3 { // even them out: a tile of very few rows is slow
		return divideUp(rows, tiles)
	}
	return min(rows, k.TileRows())
}
