package cpu

import (
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
	"github.com/gptpipe/gptpipe/model"
)

// A step is a linear layer, with the work before and after it that is done
// while the values are in cache: out = then(norm(in) × by + bias).
type step struct {
	in         *rows
	gather     []int32 // the rows of in to take, with a norm; nil for all in order
	norm       *norm   // or nil
	by         *matrix
	out        *rows
	rows       int
	accumulate bool // add to out
	then       sequel
	block      int // for storeKV
}

type sequel int

const (
	nothing sequel = iota
	storeKV
	activate
)

const (
	// blockRows is the most rows in a task. They and two strips of weights, the
	// one in use and the next, should fit the second-level cache.
	blockRows = 96
	// sliceDepth is the most inputs in one product, so that a tile of rows stays
	// in the first-level cache while the strip's panels pass.
	sliceDepth = 1024
)

// linear is the job of a step. A task is a strip of outputs for a block of rows.
type linear struct {
	b *Backend
	step
	serial    uint64 // counts steps
	blockRows int
	depth     int // of a slice
	noBias    [simd.Strip]float32
}

// A blockID names a block of rows of one step.
type blockID struct {
	serial uint64
	block  int
}

func (b *Backend) multiply(s step) {
	if s.rows == 0 {
		return
	}
	l := &b.linear
	l.step = s
	l.serial++
	l.blockRows = roundUp(divideUp(s.rows, divideUp(s.rows, blockRows)), b.kernels.TileRows())
	l.depth = roundUp(divideUp(s.by.depth, divideUp(s.by.depth, sliceDepth)), quant.Block)
	b.pool.run(l, divideUp(s.rows, l.blockRows)*s.by.strips)
}

func (l *linear) do(worker, task int) {
	b, w, m := l.b, l.b.workers[worker], l.by
	block, strip := task/m.strips, task%m.strips
	first, column := block*l.blockRows, strip*simd.Strip
	rows := min(l.blockRows, l.rows-first)

	// Each worker prepares its own copy of the rows. That is a little more
	// arithmetic than sharing one, and saves the pool a phase.
	if id := (blockID{l.serial, block}); w.prepared != id {
		l.prepare(w, first, rows)
		w.prepared = id
	}

	p := &w.product
	p.Format, p.Rows, p.Next = m.format, rows, 0
	p.Dst, p.DstStride, p.Accumulate = l.out.from(first, column), l.out.stride, l.accumulate
	p.Bias = &l.noBias
	if m.bias != nil {
		p.Bias = (*[simd.Strip]float32)(m.bias[column:])
	}
	for from := 0; from < m.depth; from += l.depth {
		p.Depth = min(l.depth, m.depth-from)
		for i, plane := range m.planes {
			p.Weights[i] = plane[strip*m.panelBytes+m.format.PanelBytes(from):]
		}
		switch {
		case m.format == simd.Int8:
			p.XInt16, p.XScales, p.XStride = w.quantised[from:], w.scales, quantisedStride(m.inputs)
		case l.norm != nil:
			p.X, p.XStride = w.normed.from(0, from), w.normed.stride
		default:
			p.X, p.XStride = l.in.from(first, from), l.in.stride
		}
		b.kernels.Multiply(p)
		p.Bias, p.Accumulate = &l.noBias, true
	}

	switch l.then {
	case storeKV:
		b.store(w, l.block, first, first+rows, column)
	case activate:
		b.activate(p.Dst, rows, p.DstStride)
	}
}

// prepare applies the step's norm to some rows, and quantises them if the
// weights are.
func (l *linear) prepare(w *worker, first, rows int) {
	k := l.b.kernels
	for i := range rows {
		row := first + i
		if l.gather != nil {
			row = int(l.gather[row])
		}
		x := l.in.row(row)
		if l.norm != nil {
			k.Norm(w.normed.row(i), x, l.norm.gain, l.norm.bias, float32(l.b.config.Epsilon))
			x = w.normed.row(i)
		}
		if l.by.format == simd.Int8 {
			// What lies past the row's end meets weights of 0.
			w.scales[i] = k.ToInt16(w.quantised[i*quantisedStride(len(x)):], x)
		}
	}
}

// quantisedStride pads a row of int16 to whole blocks and a cache line more.
func quantisedStride(width int) int { return roundUp(width, quant.Block) + cacheLine/2 }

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
