package cpu

import (
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/model"
)

// A worker is the scratch memory of one of the pool's threads.
type worker struct {
	product simd.Product
	mixture simd.Mixture
	halves  [simd.Strip]uint16

	// A block of rows, made ready for a product; prepared says which.
	prepared  blockID
	normed    rows
	quantised []int16
	scales    []float32

	// A tile of attention's rows.
	scores, mixed rows
	reciprocals   []float32

	chooser chooser

	_ [2 * cacheLine]byte
}

func (w *worker) allocate(a *arena, m model.Config, tileRows int) {
	w.normed = newRows(a, blockRows, m.Width)
	w.quantised = simd.View[int16](a.bytes(2 * blockRows * int64(quantisedStride(max(m.Width, m.Inner)))))
	w.product.Scratch = a.floats(sliceDepth * simd.Strip)
	w.scales = a.floats(blockRows)
	w.scores = newRows(a, tileRows, m.Context)
	w.mixed = newRows(a, tileRows, m.HeadSize())
	w.reciprocals = a.floats(tileRows)
	w.chooser.adjusted = a.floats(m.Vocab)
	w.chooser.counts = simd.View[int32](a.bytes(4 * int64(m.Vocab)))
}
