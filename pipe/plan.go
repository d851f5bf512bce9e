package pipe

// This file fills a cycle: decoding rows first, then chunks of prompts. Callers
// hold Pipe.mu.

import (
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// A flight is a cycle and what the scheduler must remember until it retires.
// Flights are reused, so planning allocates nothing once their slices have grown.
type flight struct {
	cycle backend.Cycle
	parts []part // one for each run
	tops  int    // sum of the picks' Top
	cycleRecord
}

// A part ties a run to its sequence.
type part struct {
	sequence *sequence
	picks    int // the number of picks in the cycle up to the run's last
}

func (f *flight) rows() int { return f.DecodeRows + f.PromptRows }

// stamp notes the time if the cycle is profiled.
func (f *flight) stamp(at *time.Time) {
	if f.cycle.Profile {
		*at = time.Now()
	}
}

// reset empties the flight, and lets go of all that it points to.
func (f *flight) reset() {
	c := &f.cycle
	c.Starts, c.Runs, c.Results, f.parts = emptied(c.Starts), emptied(c.Runs), emptied(c.Results), emptied(f.parts)
	c.Copies, c.Picks, c.Spans = c.Copies[:0], c.Picks[:0], c.Spans[:0]
	f.tops, f.cycleRecord = 0, cycleRecord{}
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// plan returns the next cycle, or nil if no sequence can go on.
func (p *Pipe) plan() *flight {
	if len(p.spare) == 0 {
		p.spare = append(p.spare, new(flight))
	}
	f := p.spare[len(p.spare)-1]
	f.cycle.Profile = len(p.recorders) > 0
	f.stamp(&f.Planned)

	decoding, promptRows := 0, 0
	for _, s := range p.running {
		if s.inPrompt() {
			promptRows += s.task.rows - s.planned
		} else if s.decoding() {
			decoding++
		}
	}
	if decoding > 0 {
		p.planDecodes(f, p.groupSize(decoding))
	}
	if promptRows > 0 {
		p.planPrompts(f, p.chunkSize(f, decoding, promptRows))
	}
	if len(f.parts) == 0 {
		return nil
	}
	p.spare = p.spare[:len(p.spare)-1]
	p.totals.Cycles++
	f.Number = p.totals.Cycles
	return f
}

// groupSize returns how many of the decoding sequences the next cycle may take.
// On a back end with lanes they travel in one group for each: fewer groups
// would leave stages idle, and more would read the weights more often.
func (p *Pipe) groupSize(decoding int) int {
	if p.limits.MicroBatches <= 1 {
		return decoding
	}
	lanes, groups := min(p.limits.MicroBatches, p.info.QueueDepth), 0
	for _, f := range p.flights {
		if f.DecodeRows > 0 {
			groups++
		}
	}
	if groups >= lanes {
		return 0
	}
	return (decoding + lanes - 1) / lanes
}

// chunkSize returns how many prompt rows the next cycle may take.
func (p *Pipe) chunkSize(next *flight, decoding, promptRows int) int {
	chunk, lanes := p.limits.Chunk, p.limits.MicroBatches
	switch {
	case decoding > 0 && lanes > 1 && next.DecodeRows == 0 && len(p.flights) >= lanes:
		return 0 // the stages are busy, and the streams would queue behind it
	case decoding > 0:
		return chunk
	case lanes <= 1:
		return p.limits.Rows
	}
	// Stages overlap only across cycles, so spread the work over the queue.
	for _, f := range p.flights {
		promptRows += f.PromptRows
	}
	return max(chunk, (promptRows+p.info.QueueDepth-1)/p.info.QueueDepth)
}

func (p *Pipe) planDecodes(f *flight, most int) {
	for _, s := range p.running {
		if f.DecodeRows == most {
			return
		}
		t := s.task
		if !s.decoding() || f.tops+t.Top > p.limits.TopEntries {
			continue
		}
		tokens := p.lastPick
		if s.planned < len(s.tokens) {
			tokens = s.tokens[s.planned : s.planned+1]
		} else if p.limits.MicroBatches > 1 {
			continue // the token comes back through the host
		}
		if !s.begun && s.planned%backend.PageSize != 0 {
			page := s.planned / backend.PageSize
			f.cycle.Copies = append(f.cycle.Copies, backend.Copy{From: t.shared.Pages[page], To: s.table.Pages[page]})
		}
		f.addSample(s, s.planned, f.rows())
		f.addRun(s, tokens)
		f.DecodeRows++
	}
}

// planPrompts adds up to most rows of prompts, strictly oldest first.
func (p *Pipe) planPrompts(f *flight, most int) {
	first := len(f.parts)
	most = min(most, p.limits.Rows-f.rows())
	for _, s := range p.running {
		if !s.inPrompt() {
			continue
		}
		t := s.task
		if !s.begun {
			// The prompts ahead of it may have computed its prefix by now.
			p.pool.Reuse(&s.table, t.Prompt[:t.reusable])
			s.planned = s.table.Indexed()
			p.totals.ReusedTokens += int64(s.planned - t.reused)
			t.reused = s.planned
		}
		rows := 0
		for s.planned+rows < t.rows && f.PromptRows+rows < most && p.addPromptPicks(f, s, s.planned+rows, f.rows()+rows) {
			rows++
		}
		if rows > 0 {
			f.addRun(s, s.tokens[s.planned:s.planned+rows])
			f.PromptRows += rows
		}
		if s.inPrompt() {
			break
		}
		t.prefilled = true
	}
	// Only now, since a run may not read what another of its cycle writes.
	for _, part := range f.parts[first:] {
		s := part.sequence
		p.pool.Publish(&s.table, s.tokens[:min(s.planned, s.task.cacheable)])
	}
	p.admit() // a waiting task that shares those pages may fit now
}

// addPromptPicks adds the picks of one position of a prompt, or reports that
// the cycle has no room for them.
func (p *Pipe) addPromptPicks(f *flight, s *sequence, position, row int) bool {
	t, c := s.task, &f.cycle
	last := position == len(t.Prompt)-1
	score := !last && t.ScoreFrom > 0 && position >= t.ScoreFrom-1
	sample := last && !s.mute
	hidden := t.Pooling == PoolMean || t.Pooling == PoolLast && last

	picks, tops := len(c.Picks), f.tops
	if hidden {
		picks++
	}
	if score || sample {
		picks, tops = picks+1, tops+t.Top
	}
	if picks > p.limits.Picks || tops > p.limits.TopEntries {
		return false
	}
	if hidden {
		c.Picks = append(c.Picks, backend.Pick{Want: backend.WantHidden, Row: row})
	}
	if score {
		c.Picks = append(c.Picks, backend.Pick{Want: backend.WantScore, Row: row, Target: t.Prompt[position+1], Top: t.Top})
		f.tops += t.Top
	}
	if sample {
		f.addSample(s, position, row)
	}
	return true
}

func (f *flight) addSample(s *sequence, position, row int) {
	t, c := s.task, &f.cycle
	if position == len(t.Prompt)-1 {
		c.Starts = append(c.Starts, backend.Start{Slot: s.slot, Sampler: &s.sampler, Prompt: t.Prompt})
	}
	c.Picks = append(c.Picks, backend.Pick{Want: backend.WantSample, Row: row, Top: t.Top})
	f.tops += t.Top
}

// addRun adds a sequence's next rows, after their picks.
func (f *flight) addRun(s *sequence, tokens []int32) {
	end := s.planned + len(tokens)
	f.cycle.Runs = append(f.cycle.Runs, backend.Run{
		Slot: s.slot, Position: s.planned, Tokens: tokens, Pages: s.table.Pages[:backend.PagesFor(end)],
	})
	f.parts = append(f.parts, part{s, len(f.cycle.Picks)})
	s.planned, s.begun = end, true
	s.inFlight++
}
