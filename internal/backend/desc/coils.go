package desc

import "github.com/gptpipe/gptpipe/internal/backend"

// launchCoils is the forward pass, kernel by kernel: embed, every coil, logit, select.
func (b *Backend) launchCoils(s *submission) {
	k := &b.kernels
	if b.embeds() {
		b.launch(s, k.embed, backend.Embed, 0, s.rows, 1)
	}
	for i := range k.coils {
		b.launchCoil(s, &k.coils[i], b.first+i)
	}
	if b.answers() {
		b.launch(s, k.lmHead.norm, backend.Logit, 0, len(s.cycle.Picks), 1)
		b.launchSelect(s)
		b.launchScore(s)
	}
}

func (b *Backend) launchCoil(s *submission, c *coil, block int) {
	b.launchMatmul(s, &c.qkv, block)
	b.launch(s, c.flashAttention, backend.Attention, block, b.model.Heads, s.tiles)
	b.launch(s, c.decodeAttention, backend.Attention, block, b.model.Heads, s.decodeRows)
	b.launchMatmul(s, &c.projection, block)
	b.launchMatmul(s, &c.up, block)
	b.launchMatmul(s, &c.down, block)
}

// launchMatmul launches one of a block's matmuls, after its norm if it has one.
func (b *Backend) launchMatmul(s *submission, m *matmul, block int) {
	variant := b.variantFor(m, s.rows)
	if m.norm != nil && variant != gemv {
		b.launch(s, m.norm, m.phase, block, s.rows, 1)
	}
	k := m.variants[variant]
	b.launch(s, k, m.phase, block, ceil(m.columns, k.columns), ceil(s.rows, k.rows))
}

// launchSelect answers the picks that need all their logits, as many at a time
// as there is room for.
func (b *Backend) launchSelect(s *submission) {
	k := &b.kernels
	for first := 0; first < s.picks[selectedPicks]; first += logitRows {
		count := min(logitRows, s.picks[selectedPicks]-first)
		logit := k.lmHead.variants[b.variantFor(&k.lmHead, count)]
		s.setRange(logit, first, count)
		b.launch(s, logit, backend.Logit, 0, ceil(count, logit.rows), ceil(k.lmHead.columns, logit.columns))
		s.note(k.selectPicks.set("first", first))
		b.launch(s, k.selectPicks, backend.Select, 0, count, 1)
	}
}

// launchScore answers the picks that only want a score, from statistics of their
// logits. Those take the place of the logits in memory.
func (b *Backend) launchScore(s *submission) {
	const statsWords = 4
	k := &b.kernels
	tile := k.scoreStats.program
	most := logitRows * b.sizes.logits / (b.segments(tile) * statsWords)
	for first, end := s.firstPicks()[scoredPicks], s.firstPicks()[hiddenPicks]; first < end; first += most {
		count := min(most, end-first)
		s.setRange(k.scoreTargets, first, count)
		b.launch(s, k.scoreTargets, backend.Logit, 0, ceil(count, tile.rows), ceil(count, tile.columns))
		s.setRange(k.scoreStats, first, count)
		b.launch(s, k.scoreStats, backend.Logit, 0, ceil(count, tile.rows), ceil(k.lmHead.columns, tile.columns))
		s.note(k.score.set("first", first))
		b.launch(s, k.score, backend.Select, 0, count, 1)
	}
}

// segments returns the number of LogitStats that a program makes of a row of logits.
func (d *design) segments(p *program) int {
	segment, _ := p.constants["SEGMENT"].(int)
	return d.sizes.logits / segment
}

// setRange tells a kernel of the LM head which picks its next launch is for.
func (s *submission) setRange(k *kernel, first, count int) {
	s.note(k.set("first", first))
	s.note(k.set("count", count))
}

// variantFor chooses how to divide a matmul of so many rows.
func (b *Backend) variantFor(m *matmul, rows int) int {
	large := m.variants[largeGEMM]
	switch {
	case m.variants[gemv] == nil:
		return largeGEMM
	case rows <= b.settings["vector_rows"]:
		return gemv
	case rows <= large.rows/2 || ceil(rows, large.rows)*ceil(m.columns, large.columns) < b.device.cl.ComputeUnits:
		return smallGEMM
	}
	return largeGEMM
}

// launch enqueues x × y groups of a kernel, if that is any.
func (b *Backend) launch(s *submission, k *kernel, phase backend.Phase, block, x, y int) {
	if s.err == nil && x*y > 0 {
		s.err = b.queue.EnqueueKernel(k.handle, [3]int{x * k.group, y}, [3]int{k.group, 1}, s.timeline.mark(phase, block))
	}
}

func ceil(n, step int) int { return (n + step - 1) / step }
