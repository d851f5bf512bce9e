package desc

import "github.com/gptpipe/gptpipe/internal/backend"

// launchCoils launches a cycle kernel by kernel.
func (b *Backend) launchCoils(f *flight) {
	k := &b.kernels
	if b.embeds() {
		b.launch(f, k.embed, backend.Embed, 0, f.rows, 1)
	}
	for i := range k.coils {
		b.launchCoil(f, &k.coils[i], b.first+i)
	}
	if !b.answers() {
		return
	}
	b.launch(f, k.normPicks, backend.Logit, 0, len(f.cycle.Picks), 1)
	b.launchSelect(f)
	b.launchJudge(f)
}

func (b *Backend) launchCoil(f *flight, c *coil, block int) {
	product := func(norm step, p *productStep, phase backend.Phase) {
		shape := b.shapeFor(p, f.rows)
		if norm.kernel != nil && shape != vectorShape {
			b.launch(f, norm, phase, block, f.rows, 1)
		}
		s := p.shapes[shape]
		b.launch(f, s, phase, block, ceil(p.columns, s.columns), ceil(f.rows, s.rows))
	}
	product(c.qkvNorm, &c.qkv, backend.QKV)
	b.launch(f, c.attentionTiled, backend.Attention, block, b.model.Heads, f.tiles)
	b.launch(f, c.attentionRow, backend.Attention, block, b.model.Heads, f.singles)
	product(step{}, &c.projection, backend.Projection)
	product(c.upNorm, &c.up, backend.Up)
	product(step{}, &c.down, backend.Down)
}

// launchSelect answers the picks that need all their logits, as many at a time
// as there is room for.
func (b *Backend) launchSelect(f *flight) {
	k := &b.kernels
	for first := 0; first < f.picks[selectedPicks]; first += logitRows {
		count := min(logitRows, f.picks[selectedPicks]-first)
		logit := k.logit.shapes[b.shapeFor(&k.logit, count)]
		f.setRange(logit, first, count)
		b.launch(f, logit, backend.Logit, 0, ceil(count, logit.rows), ceil(k.logit.columns, logit.columns))
		f.note(k.selectPicks.kernel.SetArgInt32(0, int32(first)))
		b.launch(f, k.selectPicks, backend.Select, 0, count, 1)
	}
}

// launchJudge answers the picks that only want a score, from summaries of their logits.
func (b *Backend) launchJudge(f *flight) {
	const summaryWords = 4
	k := &b.kernels
	tile := k.scoreSegments.program
	most := logitRows * b.sizes.Logits() / (b.segments(tile) * summaryWords)
	for first, end := f.firstPicks()[judgedPicks], f.firstPicks()[hiddenPicks]; first < end; first += most {
		count := min(most, end-first)
		f.setRange(k.scoreTargets, first, count)
		b.launch(f, k.scoreTargets, backend.Logit, 0, ceil(count, tile.rows), ceil(count, tile.columns))
		f.setRange(k.scoreSegments, first, count)
		b.launch(f, k.scoreSegments, backend.Logit, 0, ceil(count, tile.rows), ceil(k.logit.columns, tile.columns))
		f.note(k.judge.kernel.SetArgInt32(0, int32(first)))
		b.launch(f, k.judge, backend.Select, 0, count, 1)
	}
}

func (f *flight) setRange(s step, first, count int) {
	f.note(s.kernel.SetArgInt32(0, int32(first)))
	f.note(s.kernel.SetArgInt32(1, int32(count)))
}

// shapeFor chooses how to divide a product of so many rows.
func (b *Backend) shapeFor(p *productStep, rows int) int {
	large := p.shapes[largeShape]
	switch {
	case p.shapes[vectorShape].kernel == nil:
		return largeShape
	case rows <= b.settings["vector_rows"]:
		return vectorShape
	case rows <= large.rows/2 || ceil(rows, large.rows)*ceil(p.columns, large.columns) < b.device.cl.ComputeUnits:
		return smallShape
	}
	return largeShape
}

// launch enqueues x × y groups of a step, if that is any.
func (b *Backend) launch(f *flight, s step, phase backend.Phase, block, x, y int) {
	if f.err == nil && x*y > 0 {
		f.err = b.queue.EnqueueKernel(s.kernel, [3]int{x * s.group, y}, [3]int{s.group, 1}, f.timeline.mark(phase, block))
	}
}

func ceil(n, step int) int { return (n + step - 1) / step }
