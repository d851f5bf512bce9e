package desc

import (
	"cmp"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
)

// launchCoils is the forward pass of every cycle that the decode megakernel does not take:
// embed, every coil, logit, select.
func (b *Backend) launchCoils(s *submission) {
	k := &b.kernels
	if s.rows == 0 {
		b.launchSelectHeld(s)
		return
	}
	if s.prompt != nil {
		b.launchPrompt(s) // on Hopper, the prompt megakernel does embed and every coil
	} else {
		if b.embeds() {
			b.launch(s, k.embed, backend.Embed, 0, s.rows, 1)
		}
		for i := range k.coils {
			b.launchCoil(s, &k.coils[i], b.first+i)
		}
	}
	if b.hasLMHead() {
		b.launch(s, k.lmHead.norm, backend.Logit, 0, len(s.cycle.Picks), 1)
		b.launchSelect(s)
		b.launchScore(s)
	}
}

func (b *Backend) launchCoil(s *submission, c *coil, block int) {
	b.launchMatmul(s, &c.qkv, block)
	if c.qkNorm != nil {
		b.launch(s, c.qkNorm, backend.QKV, block, ceil(s.rows*(b.model.Heads+b.arch.KeyHeads()), c.qkNorm.group), 1)
	}
	b.launchAttention(s, c, block)
	if b.model.ParallelResidual {
		b.launchMatmul(s, &c.up, block) // while the residual stream is still the block's input
	}
	b.launchMatmul(s, &c.projection, block)
	if !b.model.ParallelResidual {
		b.launchMatmul(s, &c.up, block)
	}
	b.launchMatmul(s, &c.down, block)
}

func (b *Backend) launchAttention(s *submission, c *coil, block int) {
	heads, splits := int(s.attention.heads), int(s.attention.splits)
	b.launch(s, c.flashAttention, backend.Attention, block, b.model.Heads, s.tiles)
	b.launch(s, c.decodeAttention, backend.Attention, block, ceil(b.model.Heads, heads)*splits, s.decodeRows)
	if splits > 1 {
		b.launch(s, c.mergeAttention, backend.Attention, block, ceil(b.sizes.attentionWidth/2, c.mergeAttention.group), s.decodeRows)
	}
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
	for first := 0; first < s.picks[selectedPicks]; first += b.logitRows() {
		count := min(b.logitRows(), s.picks[selectedPicks]-first)
		if variant := b.variantFor(&k.lmHead, count); s.prompt != nil && k.hopperLogit != nil && variant != gemv {
			s.setRange(k.hopperLogit, first, count)
			b.launch(s, k.hopperLogit, backend.Logit, 0, b.fusedGroups(), 1)
		} else {
			logit := k.lmHead.variants[variant]
			s.setRange(logit, first, count)
			b.launch(s, logit, backend.Logit, 0, ceil(count, logit.rows), ceil(k.lmHead.columns, logit.columns))
		}
		s.note(k.selectPicks.set("first", first))
		b.launch(s, k.selectPicks, backend.Select, 0, count, 1)
	}
}

// launchSelectHeld answers picks whose logits their slots hold.
func (b *Backend) launchSelectHeld(s *submission) {
	s.note(b.kernels.selectPicks.set("first", 0))
	b.launch(s, b.kernels.selectPicks, backend.Select, 0, s.picks[selectedPicks], 1)
}

// launchScore answers the picks that only want a score, from statistics of their
// logits. Those take the place of the logits in memory.
func (b *Backend) launchScore(s *submission) {
	k := &b.kernels
	stats := k.scoreStats
	if s.prompt != nil && k.hopperScore != nil {
		stats = k.hopperScore
	}
	segments := ceil(b.sizes.logits, stats.segment)
	most := int(b.buffers.logits.Size()) / (segments * statsBytes)
	for first, end := s.firstPicks()[scoredPicks], s.firstPicks()[hiddenPicks]; first < end; first += most {
		count, tile := min(most, end-first), k.scoreTargets.program
		s.setRange(k.scoreTargets, first, count)
		b.launch(s, k.scoreTargets, backend.Logit, 0, ceil(count, tile.rows), diagonalTiles(tile))
		s.setRange(stats, first, count)
		if stats.hopper {
			b.launch(s, stats, backend.Logit, 0, b.fusedGroups(), 1)
		} else {
			b.launch(s, stats, backend.Logit, 0, ceil(count, tile.rows), ceil(k.lmHead.columns, tile.columns))
		}
		s.note(cmp.Or(k.score.set("first", first), k.score.set("segments", segments)))
		b.launch(s, k.score, backend.Select, 0, count, 1)
	}
}

// diagonalTiles returns how many tiles of columns the diagonal may cross in one tile of rows. The kernel
// score_targets multiplies picks by their targets' weights, and needs only that diagonal.
func diagonalTiles(p *program) int {
	if p.rows%p.columns == 0 || p.columns%p.rows == 0 {
		return ceil(p.rows, p.columns)
	}
	return ceil(p.rows, p.columns) + 1
}

// setRange tells a kernel which picks, or which phases, its next launch is for.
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
		if launched := b.options.testHooks.launched; launched != nil {
			launched(k)
		}
		var event *cl.Event
		if s.readsLater && (k == s.decode || k == b.kernels.selectPicks) {
			event = s.timeline.markLast(phase, block)
		} else {
			event = s.timeline.mark(phase, block)
		}
		s.err = b.queue.EnqueueKernel(k.handle, [3]int{x * k.group, y}, [3]int{k.group, 1}, event)
	}
}

func ceil(n, step int) int { return (n + step - 1) / step }
