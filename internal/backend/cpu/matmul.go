package cpu

import (
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/model"
)

// A matmul is a linear layer, fused with the norm before it and the epilogue after
// it, which run while the values are in cache:
//
//	out[rows][outputs] = epilogue(norm(in)[rows][inputs] × weightsᵀ + bias)
//
// With one row it is a GEMV, and with more a GEMM.
type matmul struct {
	in         *rows
	gather     []int32 // the rows of in to take, with a norm; nil for all in order
	norm       *norm   // or nil
	weights    *matrix
	out        *rows
	rows       int
	accumulate bool // add to out, as a residual connection does
	epilogue   epilogue
	block      int // for storeKV
}

// An epilogue is what a matmul does with a strip of finished outputs.
type epilogue int

const (
	noEpilogue epilogue = iota
	storeKV             // copy keys and values to the KV cache
	activate            // apply the MLP's activation, and its gate if it has one
)

// taskRows is the most rows in a task of the phases around the matmuls.
const taskRows = 96

// A matmulJob divides a matmul into tasks: a strip of outputs for a block of rows.
type matmulJob struct {
	b *Backend
	matmul
	serial    uint64 // counts matmuls
	blockRows int    // rows in each task of this matmul
	strips    int    // of results, in a row
	shared    bool   // all workers read block i of the rows from worker i
	noBias    [simd.Strip]float32
}

// A rowBlockID names a block of rows of one matmul.
type rowBlockID struct {
	serial uint64
	index  int
}

func (b *Backend) matmul(m matmul) {
	if m.rows == 0 {
		return
	}
	j := &b.matmulJob
	j.matmul = m
	j.serial++
	j.blockRows = b.kernels.BlockRows(m.weights.format, m.rows, m.weights.depth, b.pool.size())
	j.strips = m.weights.strips / m.weights.taskStrips()
	blocks, prepares := divideUp(m.rows, j.blockRows), m.norm != nil || m.weights.format.NeedsInputs()
	if j.shared = prepares && m.rows >= leastSharedRows && blocks < b.pool.size(); j.shared {
		b.pool.run((*sharedPreparation)(j), divideUp(m.rows, preparedRows))
	}
	b.pool.run(j, blocks*j.strips)
}

const (
	// With fewer rows, or a block for each worker, a worker prepares its own copy of a block. That is
	// a little more arithmetic than sharing one, and saves a barrier.
	leastSharedRows = 32
	// preparedRows is the rows in a task of sharedPreparation.
	preparedRows = 4
)

// sharedPreparation is the job that prepares each row of a matmul once.
type sharedPreparation matmulJob

func (s *sharedPreparation) do(worker, task int) {
	j, w := (*matmulJob)(s), s.b.workers[worker]
	for row := task * preparedRows; row < min((task+1)*preparedRows, j.rows); row++ {
		j.useBlock(w, j.b.workers[row/j.blockRows])
		j.prepare(w, row)
	}
}

// useBlock makes a worker write and read the block of rows in the owner's memory.
func (j *matmulJob) useBlock(w, owner *worker) {
	w.blockNormed, w.blockInputs = &owner.normed, w.inputs.Sharing(&owner.inputs, j.in.width)
}

func (j *matmulJob) do(worker, task int) {
	b, w, m := j.b, j.b.workers[worker], j.weights
	rowBlock, strip := task/j.strips, task%j.strips
	first, column := rowBlock*j.blockRows, strip*simd.Strip
	rows := min(j.blockRows, j.rows-first)

	if id := (rowBlockID{j.serial, rowBlock}); j.shared {
		j.useBlock(w, b.workers[rowBlock])
	} else if w.prepared != id {
		j.useBlock(w, w)
		for row := range rows {
			j.prepare(w, first+row)
		}
		w.prepared = id
	}

	out := j.out.from(first, column)
	j.multiply(w, strip*m.taskStrips(), first, rows, out, j.out.stride)
	switch j.epilogue {
	case storeKV:
		b.storeKV(w, j.block, first, first+rows, column)
	case activate:
		b.activate(out, rows, j.out.stride)
		if m.gated {
			j.multiply(w, 2*strip+1, first, rows, w.gated.values, w.gated.stride)
			b.kernels.Multiply(out, rows, j.out.stride, w.gated.values, w.gated.stride)
		}
	}
}

// multiply computes one strip of outputs for the rows that the worker has prepared.
func (j *matmulJob) multiply(w *worker, strip, first, rows int, dst []float32, stride int) {
	m, p := j.weights, &w.matmul
	p.Format, p.Rows, p.Next = m.format, rows, 0
	p.Dst, p.DstStride, p.Accumulate = dst, stride, j.accumulate
	p.Bias = &j.noBias
	if m.bias != nil {
		p.Bias = (*[simd.Strip]float32)(m.bias[strip*simd.Strip:])
	}
	for i, plane := range m.planes {
		p.Weights[i] = plane[strip*m.panelBytes:]
	}
	p.Depth, p.Inputs = m.depth, &w.blockInputs
	if j.norm != nil {
		p.X, p.XStride = w.blockNormed.values, w.blockNormed.stride
	} else {
		p.X, p.XStride = j.in.from(first, 0), j.in.stride
	}
	j.b.kernels.Matmul(p)
}

// prepare applies the matmul's norm to a row, and converts it if its weights' format needs that.
func (j *matmulJob) prepare(w *worker, row int) {
	i := row % j.blockRows
	rows := min(j.blockRows, j.rows-(row-i))
	if j.gather != nil {
		row = int(j.gather[row])
	}
	x := j.in.row(row)
	if j.norm != nil {
		j.b.normalise(w.blockNormed.row(i), x, j.norm)
		x = w.blockNormed.row(i)
	}
	if j.weights.format.NeedsInputs() {
		j.b.kernels.SetInputs(&w.blockInputs, j.weights.format, rows, i, x)
	}
}

func (b *Backend) activate(x []float32, rows, stride int) {
	switch b.config.Activation {
	case model.GELUTanh:
		b.kernels.GELUTanh(x, rows, stride)
	case model.GELUErf:
		b.kernels.GELUErf(x, rows, stride)
	case model.ReLU:
		b.kernels.ReLU(x, rows, stride)
	case model.SiLU:
		b.kernels.SiLU(x, rows, stride)
	}
}
