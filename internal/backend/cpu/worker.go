package cpu

import (
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/model"
)

// A worker is the scratch memory of one of the pool's threads.
type worker struct {
	matmul   simd.Matmul
	pvMatmul simd.PVMatmul
	halves   [simd.Strip]uint16

	// A block of rows, made ready for a matmul; prepared says which.
	prepared  rowBlockID
	normed    rows
	quantised []int16
	scales    []float32

	// A tile of attention's rows.
	scores, headOut rows
	reciprocals     []float32 // of the softmax's sums

	sampler sampler

	_ [2 * cacheLine]byte
}

func (w *worker) allocate(a *arena, m model.Config, tileRows int) {
	w.normed = newRows(a, taskRows, m.Width)
	w.quantised = simd.Reinterpret[int16](a.bytes(2 * taskRows * int64(quantisedStride(max(m.Width, m.Inner)))))
	w.matmul.Scratch = a.floats(sliceDepth * simd.Strip)
	w.scales = a.floats(taskRows)
	w.scores = newRows(a, tileRows, m.Context)
	w.headOut = newRows(a, tileRows, m.HeadSize())
	w.reciprocals = a.floats(tileRows)
	w.sampler.adjusted = a.floats(m.Vocab)
	w.sampler.counts = simd.Reinterpret[int32](a.bytes(4 * int64(m.Vocab)))
}
