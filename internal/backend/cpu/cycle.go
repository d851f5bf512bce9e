package cpu

import (
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// run is the forward pass: embed, every coil, logit, select.
func (b *Backend) run(c *backend.Cycle) {
	b.cycle, c.Spans = c, c.Spans[:0]
	start := b.now()
	for _, s := range c.Starts {
		b.slots[s.Slot].start(s.Sampler, s.Prompt, b.config.Context)
	}
	for _, page := range c.Copies {
		b.cache.copyPage(page.From, page.To)
	}
	b.plan.reset(c, b.slots)
	rows, width := len(b.plan.places), b.config.Width

	if b.weights.tokens != nil {
		b.pool.run(&b.embedding, divideUp(rows, embedRows))
		b.record(backend.Embed, 0, start)
	} else {
		for row := range rows {
			copy(b.residual.row(row), c.Input[row*width:])
		}
		b.record(backend.Upload, 0, start)
	}

	for i := range b.weights.blocks {
		b.coil(i, rows)
	}

	if b.weights.head != nil {
		b.answer(c)
	} else {
		start = b.now()
		for row := range rows {
			copy(c.Output[row*width:], b.residual.row(row))
		}
		b.record(backend.Download, 0, start)
	}
	b.cycle = nil
}

// coil runs the i-th of the back end's blocks.
func (b *Backend) coil(i, rows int) {
	block := &b.weights.blocks[i]

	start := b.now()
	b.multiply(step{in: &b.residual, norm: &block.attentionNorm, by: block.qkv, out: &b.qkv, rows: rows, then: storeKV, block: i})
	start = b.record(backend.QKV, block.index, start)

	if b.weights.head != nil && i == len(b.weights.blocks)-1 {
		// From here on a row matters only to its own picks.
		rows = b.plan.keepPicked(b.cycle.Picks, &b.residual)
	}
	b.attend(i)
	start = b.record(backend.Attention, block.index, start)

	b.multiply(step{in: &b.attended, by: block.projection, out: &b.residual, rows: rows, accumulate: true})
	start = b.record(backend.Projection, block.index, start)

	b.multiply(step{in: &b.residual, norm: &block.mlpNorm, by: block.up, out: &b.hidden, rows: rows, then: activate})
	start = b.record(backend.Up, block.index, start)

	b.multiply(step{in: &b.hidden, by: block.down, out: &b.residual, rows: rows, accumulate: true})
	b.record(backend.Down, block.index, start)
}

// now reads the clock, if the cycle is profiled.
func (b *Backend) now() time.Time {
	if !b.cycle.Profile {
		return time.Time{}
	}
	return time.Now()
}

// record ends a span of a profiled cycle, and returns the time.
func (b *Backend) record(phase backend.Phase, block int, start time.Time) time.Time {
	end := b.now()
	if b.cycle.Profile {
		b.cycle.Spans = append(b.cycle.Spans, backend.Span{Phase: phase, Block: block, Start: start, End: end})
	}
	return end
}

// embedding is the job that starts the residual stream.
type embedding struct{ b *Backend }

const embedRows = 8 // in a task

func (e *embedding) do(_, task int) {
	b := e.b
	for row := task * embedRows; row < min((task+1)*embedRows, len(b.plan.places)); row++ {
		at, x := b.plan.places[row], b.residual.row(row)
		b.weights.tokens.row(x, int(at.token))
		for i, v := range b.weights.positions[int(at.position)*len(x):][:len(x)] {
			x[i] += v
		}
	}
}
