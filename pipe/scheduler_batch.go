package pipe

// This file is continuous batching with chunked prefill. Each cycle takes one row
// of every decoding sequence first, and then a chunk of the oldest prompts. Callers
// hold Pipe.mu.

import (
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// A batch is a cycle and what the scheduler must remember until it retires.
// Batches are reused, so planning allocates nothing once their slices have grown.
type batch struct {
	cycle        backend.Cycle
	parts        []part // one for each run
	topEntries   int    // sum of the picks' Top
	tableEntries int    // sum of the runs' pages
	cycleRecord
}

// A part ties a run to its sequence.
type part struct {
	sequence *sequence
	picks    int // the number of picks in the cycle up to the run's last
}

func (b *batch) rows() int { return b.DecodeRows + b.PromptRows }

// stamp notes the time if the cycle is profiled.
func (b *batch) stamp(at *time.Time) {
	if b.cycle.Profile {
		*at = time.Now()
	}
}

// reset empties the batch, and lets go of all that it points to.
func (b *batch) reset() {
	c := &b.cycle
	c.Starts, c.Runs, c.Results, b.parts = emptied(c.Starts), emptied(c.Runs), emptied(c.Results), emptied(b.parts)
	c.Copies, c.Picks, c.Spans = c.Copies[:0], c.Picks[:0], c.Spans[:0]
	b.topEntries, b.tableEntries, b.cycleRecord = 0, 0, cycleRecord{}
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// plan returns the next cycle, or nil if no sequence can go on.
func (p *Pipe) plan() *batch {
	if len(p.spare) == 0 {
		p.spare = append(p.spare, new(batch))
	}
	b := p.spare[len(p.spare)-1]
	b.cycle.Profile = len(p.recorders) > 0
	b.stamp(&b.Planned)

	decoding, promptRows := 0, 0
	for _, s := range p.running {
		if s.prefilling() {
			promptRows += s.task.rows - s.planned
		} else if s.decoding() {
			decoding++
		}
	}
	if decoding > 0 {
		p.planDecode(b, p.microBatchSize(decoding))
	}
	if promptRows > 0 {
		p.planPrefill(b, p.chunkSize(b, decoding, promptRows))
	}
	if len(b.parts) == 0 {
		return nil
	}
	p.spare = p.spare[:len(p.spare)-1]
	p.totals.Cycles++
	b.Number = p.totals.Cycles
	return b
}

// microBatchSize returns how many of the decoding sequences the next cycle may take.
// Under pipeline parallelism they are split into as many micro-batches as the back
// end asks for: fewer would leave stages idle, and more would read the weights more
// often.
func (p *Pipe) microBatchSize(decoding int) int {
	if p.limits.MicroBatches <= 1 {
		return decoding
	}
	microBatches, decodeBatches := min(p.limits.MicroBatches, p.info.QueueDepth), 0
	for _, b := range p.batches {
		if b.DecodeRows > 0 {
			decodeBatches++
		}
	}
	if decodeBatches >= microBatches {
		return 0
	}
	return (decoding + microBatches - 1) / microBatches
}

// chunkSize returns how many prompt rows the next cycle may take: few while any
// sequence decodes, so that its next token is not late, and otherwise all that fit.
func (p *Pipe) chunkSize(next *batch, decoding, promptRows int) int {
	chunk, microBatches := p.limits.Chunk, p.limits.MicroBatches
	switch {
	case decoding > 0 && microBatches > 1 && next.DecodeRows == 0 && len(p.batches) >= microBatches:
		return 0 // the stages are busy, and decode rows would queue behind the chunk
	case decoding > 0:
		return chunk
	case microBatches <= 1:
		return p.limits.Rows
	}
	// Stages overlap only across cycles, so spread the work over the queue.
	for _, b := range p.batches {
		promptRows += b.PromptRows
	}
	return max(chunk, (promptRows+p.info.QueueDepth-1)/p.info.QueueDepth)
}

// planDecode adds one row for each of up to most decoding sequences.
func (p *Pipe) planDecode(b *batch, most int) {
	for _, s := range p.running {
		if b.DecodeRows == most {
			return
		}
		t := s.task
		if !s.decoding() || b.topEntries+t.Top > p.limits.TopEntries {
			continue
		}
		tokens := p.lastPick
		if s.planned < len(s.tokens) {
			tokens = s.tokens[s.planned : s.planned+1]
		} else if p.limits.MicroBatches > 1 {
			continue // the token comes back through the host
		}
		if !s.begun && s.planned%backend.PageSize != 0 {
			// A fork copies the prompt's last, partial page before it writes there.
			page := s.planned / backend.PageSize
			b.cycle.Copies = append(b.cycle.Copies, backend.Copy{From: t.shared.Pages[page], To: s.table.Pages[page]})
		}
		b.addSample(s, s.planned, b.rows())
		b.addRun(s, tokens)
		b.DecodeRows++
	}
}

// planPrefill adds up to most rows of prompts, strictly oldest first.
func (p *Pipe) planPrefill(b *batch, most int) {
	first := len(b.parts)
	most = min(most, p.limits.Rows-b.rows())
	for _, s := range p.running {
		if !s.prefilling() {
			continue
		}
		t := s.task
		if !s.begun {
			// The prompts ahead of it may have computed its prefix by now.
			p.kvPool.Reuse(&s.table, t.Prompt[:t.reusable])
			s.planned = s.table.Indexed()
			p.totals.ReusedTokens += int64(s.planned - t.reused)
			t.reused = s.planned
		}
		if b.tableEntries+backend.PagesFor(t.rows) > p.limits.TableEntries {
			break
		}
		rows := 0
		for s.planned+rows < t.rows && b.PromptRows+rows < most && p.addPromptPicks(b, s, s.planned+rows, b.rows()+rows) {
			rows++
		}
		if rows > 0 {
			b.addRun(s, s.tokens[s.planned:s.planned+rows])
			b.PromptRows += rows
		}
		if s.prefilling() {
			break
		}
		t.prefilled = true
	}
	// Pages enter the prefix cache only now, because a run may not read what another
	// run of the same cycle writes.
	for _, part := range b.parts[first:] {
		s := part.sequence
		p.kvPool.Publish(&s.table, s.tokens[:min(s.planned, s.task.cacheable)])
	}
	p.admit() // a waiting task that shares those pages may fit now
}

// addPromptPicks adds the picks of one position of a prompt, or reports that
// the cycle has no room for them.
func (p *Pipe) addPromptPicks(b *batch, s *sequence, position, row int) bool {
	t, c := s.task, &b.cycle
	last := position == len(t.Prompt)-1
	score := !last && t.ScoreFrom > 0 && position >= t.ScoreFrom-1
	sample := last && !s.promptOnly
	hidden := t.Pooling == PoolMean || t.Pooling == PoolLast && last

	picks, topEntries := len(c.Picks), b.topEntries
	if hidden {
		picks++
	}
	if score || sample {
		picks, topEntries = picks+1, topEntries+t.Top
	}
	if picks > p.limits.Picks || topEntries > p.limits.TopEntries {
		return false
	}
	if hidden {
		c.Picks = append(c.Picks, backend.Pick{Want: backend.WantHidden, Row: row})
	}
	if score {
		c.Picks = append(c.Picks, backend.Pick{Want: backend.WantScore, Row: row, Target: t.Prompt[position+1], Top: t.Top})
		b.topEntries += t.Top
	}
	if sample {
		b.addSample(s, position, row)
	}
	return true
}

func (b *batch) addSample(s *sequence, position, row int) {
	t, c := s.task, &b.cycle
	if position == len(t.Prompt)-1 {
		c.Starts = append(c.Starts, backend.Start{Slot: s.slot, Sampler: &s.sampler, Prompt: t.Prompt})
	}
	c.Picks = append(c.Picks, backend.Pick{Want: backend.WantSample, Row: row, Top: t.Top})
	b.topEntries += t.Top
}

// addRun adds a sequence's next rows, after their picks.
func (b *batch) addRun(s *sequence, tokens []int32) {
	end := s.planned + len(tokens)
	b.cycle.Runs = append(b.cycle.Runs, backend.Run{
		Slot: s.slot, Position: s.planned, Tokens: tokens, Pages: s.table.Pages[:backend.PagesFor(end)],
	})
	b.parts = append(b.parts, part{s, len(b.cycle.Picks)})
	b.tableEntries += backend.PagesFor(end)
	s.planned, s.begun = end, true
	s.inFlight++
}
