package simd

import "github.com/gptpipe/gptpipe/internal/checkpoint/quant"

// Inputs are rows of activations in the form in which some formats' kernels multiply them.
type Inputs struct {
	width int

	integers []int16
	scales   []float32 // of each row; for Int16 as tiles, of each span's rows
	sums     []float32 // of each block of inputs, which is what its offset multiplies

	spans []float32            // for Int16, in the memory of integers
	rest  [quant.Block]float32 // the end of a row, padded

	// For AMX.
	tiles  []byte    // in the memory of integers
	totals []float32 // of a strip, for each row
	row    []int16   // before it is split into bytes
}

// NewInputs returns room for so many rows of so many inputs, in memory from allocate.
func (k *Kernels) NewInputs(rows, inputs int, allocate func(bytes int) []byte) Inputs {
	stride := inputStride(inputs)
	size, scales, totals, row := rows*max(2*stride, 4*spanStride(inputs)), rows, 0, 0
	if k.isa == AMX {
		rows = roundUp(rows, amxRows)
		size = rows / amxRows * inputTileBytes(Int8.Depth(inputs), bf16Depth)
		scales, totals, row = rows*divideUp(inputs, longSpan), rows*Strip, Int8.Depth(inputs)
	}
	memory := allocate(size)
	return Inputs{
		integers: Reinterpret[int16](memory), spans: Reinterpret[float32](memory), tiles: memory,
		totals: Reinterpret[float32](allocate(4 * totals)),
		row:    Reinterpret[int16](allocate(2 * row)),
		scales: Reinterpret[float32](allocate(4 * scales)),
		sums:   Reinterpret[float32](allocate(4 * rows * stride / leastBlock)),
	}
}

// Sharing returns Inputs with the scratch memory of in, and the rows of owner, which have so many inputs.
// Threads that each have such Inputs may set different rows at once, or multiply at once.
func (in *Inputs) Sharing(owner *Inputs, inputs int) Inputs {
	shared := *owner
	shared.width, shared.totals, shared.row = inputs, in.totals, in.row
	return shared
}

// leastBlock is the smallest block of any format.
const leastBlock = 16

// inputStride pads a row to an odd number of cache lines, which spreads rows over the cache's sets.
func inputStride(inputs int) int { return roundUp(inputs, quant.Block) + 32 }

// NeedsInputs reports whether a [Matmul] in the format takes [Inputs], and not float32.
func (f Format) NeedsInputs() bool { return f.Quantised() || f == Int16 }

// SetInputs makes x one of so many rows, which are all of its length.
func (k *Kernels) SetInputs(in *Inputs, f Format, rows, row int, x []float32) {
	in.width = len(x)
	switch {
	case k.takesTiles(f, rows):
		k.setTiles(in, f, rows, row, x)
	case f == Int16:
		k.setSpans(in, row, x)
	default: // what lies past the row's end meets weights of 0
		integers := in.integers[row*inputStride(len(x)):][:f.Depth(len(x))]
		if in.scales[row] = k.ToInt16(integers, x); k.splitBytes != nil {
			k.splitBytes(integers, k.span(f))
		}
	}
	if s := f.scheme(); s.Offsets {
		depth, whole := f.Depth(len(x)), len(x)/s.Block
		sums := in.sums[row*f.offsetDepth(depth):][:f.offsetDepth(depth)]
		clear(sums[whole:])
		k.blockSums(sums[:whole], x[:whole*s.Block], s.Block)
		if depth > len(x) {
			sums[whole] = sumGo(x[whole*s.Block:])
		}
	}
}

func blockSumsGo(dst, x []float32, block int) {
	for i := range dst {
		dst[i] = sumGo(x[i*block:][:block])
	}
}
