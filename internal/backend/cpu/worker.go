package cpu

import (
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/model"
)

// A worker is the scratch memory of one of the pool's threads.
type worker struct {
	matmul   simd.Matmul
	pvMatmul simd.PVMatmul
	halves   []uint16 // part of a key or a value
	gated    rows     // the strip that a gate multiplies

	// A block of rows, made ready for a matmul; prepared says which.
	prepared rowBlockID
	normed   rows
	inputs   simd.Inputs
	// The block that it is working on: those two, or another worker's if the matmul shares them.
	blockNormed *rows
	blockInputs simd.Inputs

	// The queries of a task of attention, and their sums over the splits so far.
	queries rows
	totals  []softmaxSum
	// A tile of those queries, in one split.
	scores, headOut rows
	sums            []softmaxSum
	reciprocals     []float32 // of the sums

	sampler sampler

	_ [2 * cacheLine]byte
}

func (w *worker) allocate(a *arena, k *simd.Kernels, m model.Config, group int) {
	tileRows := k.TileRows()
	w.halves = make([]uint16, m.HeadSize())
	w.gated = newRows(a, simd.MostBlockRows, simd.Strip)
	w.normed = newRows(a, simd.MostBlockRows, m.Width)
	w.inputs = k.NewInputs(simd.MostBlockRows, max(m.Width, m.Inner, m.Heads*m.HeadSize()), func(n int) []byte { return a.bytes(int64(n)) })
	w.matmul.Scratch = a.bytes(simd.ScratchBytes)
	w.queries = newRows(a, max(taskQueries, group), m.HeadSize())
	w.totals, w.sums = make([]softmaxSum, max(taskQueries, group)), make([]softmaxSum, tileRows)
	w.scores = newRows(a, tileRows, splitPositions)
	w.headOut = newRows(a, tileRows, m.HeadSize())
	w.reciprocals = a.floats(tileRows)
	w.sampler.adjusted = a.floats(m.Vocab)
	w.sampler.counts = simd.Reinterpret[int32](a.bytes(4 * int64(m.Vocab)))
}
