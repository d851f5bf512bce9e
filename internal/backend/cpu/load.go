package cpu

import (
	"fmt"
	"sync/atomic"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
	"github.com/gptpipe/gptpipe/model"
)

// load packs the weights of the back end's blocks, on all workers.
func (b *Backend) load(checkpoint *model.Checkpoint, config backend.Config) error {
	l := &loader{checkpoint: checkpoint, precision: config.Weights, kernels: b.kernels}
	err := b.memory.carve(dense, func(a *arena) {
		l.arena, l.pieces = a, l.pieces[:0]
		b.weights = l.layOut(config.Range(b.config))
	})
	if err != nil {
		return err
	}
	b.info.WeightBytes = l.arena.used
	if err := l.measure(b.weights.tokens, "wte.weight"); err != nil {
		return err
	}
	if err := l.measure(b.weights.head, "lm_head.weight"); err != nil {
		return err
	}
	l.buffers = make([][]float32, b.pool.size())
	b.pool.run(l, len(l.pieces))
	if err := l.err.Load(); err != nil {
		return *err
	}
	if head := b.weights.head; head != nil {
		b.weights.headNorm = b.weights.lastNorm.times(head.columns.Spread)
	}
	return nil
}

// A loader lays the weights out, and is then the job that reads them.
type loader struct {
	checkpoint *model.Checkpoint
	precision  model.Precision
	kernels    *simd.Kernels
	arena      *arena
	pieces     []piece
	buffers    [][]float32 // one for each worker
	err        atomic.Pointer[error]
}

// A piece is a task of loading: a strip of a matrix, or a whole plain tensor.
type piece struct {
	name   string
	plain  []float32
	matrix *matrix
	strip  int
}

func (l *loader) layOut(first, end int) weights {
	m := l.checkpoint.Config()
	var w weights
	if first == 0 {
		w.tokens = l.matrix("wte.weight", m.Vocab, m.Width)
		w.positions = l.plain("wpe.weight", m.Context*m.Width)
	}
	for i := first; i < end; i++ {
		prefix := fmt.Sprintf("h.%d.", i)
		w.blocks = append(w.blocks, block{
			index:         i,
			attentionNorm: l.norm(prefix+"ln_1", m.Width),
			qkv:           l.layer(prefix+"attn.c_attn", 3*m.Width, m.Width),
			projection:    l.layer(prefix+"attn.c_proj", m.Width, m.Width),
			mlpNorm:       l.norm(prefix+"ln_2", m.Width),
			up:            l.layer(prefix+"mlp.c_fc", m.Inner, m.Width),
			down:          l.layer(prefix+"mlp.c_proj", m.Width, m.Inner),
		})
	}
	if end == m.Blocks {
		w.lastNorm, w.head = l.norm("ln_f", m.Width), w.tokens
		if w.head == nil || m.UntiedHead {
			w.head = l.matrix("lm_head.weight", m.Vocab, m.Width)
		}
	}
	return w
}

func (l *loader) plain(name string, size int) []float32 {
	values := l.arena.floats(size)
	l.pieces = append(l.pieces, piece{name: name, plain: values})
	return values
}

func (l *loader) norm(name string, width int) norm {
	return norm{l.plain(name+".weight", width), l.plain(name+".bias", width)}
}

func (l *loader) layer(name string, outputs, inputs int) *matrix {
	m := l.matrix(name+".weight", outputs, inputs)
	m.bias = l.arena.floats(m.strips * simd.Strip)
	l.pieces = append(l.pieces, piece{name: name + ".bias", plain: m.bias[:min(outputs, len(m.bias))]})
	return m
}

func (l *loader) matrix(name string, outputs, inputs int) *matrix {
	f := formatOf(l.precision)
	m := &matrix{format: f, inputs: inputs, depth: f.Depth(inputs), strips: divideUp(outputs, simd.Strip)}
	m.panelBytes = f.PanelBytes(m.depth)
	for i := range m.planes {
		m.planes[i] = l.arena.bytes(int64(m.strips) * int64(m.panelBytes))
	}
	for strip := range m.strips {
		l.pieces = append(l.pieces, piece{name: name, matrix: m, strip: strip})
	}
	return m
}

// measure gives an embedding or a head its columns, if it needs them.
func (l *loader) measure(m *matrix, name string) error {
	if m == nil || m.format != simd.Int8 || m.columns.Mean != nil {
		return nil
	}
	tensor, err := l.checkpoint.Tensor(name)
	if err != nil {
		return err
	}
	rows, width := tensor.Shape()
	m.columns, err = quant.MeasureColumns(rows, width, func(dst []float32, first int) error {
		return tensor.ReadRows(dst, first, l.precision)
	})
	return err
}

func (l *loader) do(worker, task int) {
	if l.err.Load() != nil {
		return
	}
	if err := l.read(&l.pieces[task], &l.buffers[worker]); err != nil {
		l.err.CompareAndSwap(nil, &err)
	}
}

func (l *loader) read(p *piece, buffer *[]float32) error {
	tensor, err := l.checkpoint.Tensor(p.name)
	if err != nil {
		return err
	}
	m := p.matrix
	if m == nil {
		return tensor.ReadRows(p.plain, 0, model.F32)
	}
	if len(*buffer) < simd.Strip*m.inputs {
		*buffer = make([]float32, simd.Strip*m.inputs)
	}
	outputs, _ := tensor.Shape()
	first := p.strip * simd.Strip
	values := (*buffer)[:min(simd.Strip, outputs-first)*m.inputs]
	if err := tensor.ReadRows(values, first, l.precision); err != nil {
		return err
	}
	if m.columns.Mean != nil {
		m.columns.Standardise(values)
	}
	for panel := p.strip * simd.Panels; len(values) > 0; panel++ {
		n := min(simd.Lanes*m.inputs, len(values))
		l.kernels.Pack(m.format, m.panel(panel), values[:n], m.inputs)
		values = values[n:]
	}
	return nil
}
