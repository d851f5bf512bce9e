package pipe

// This file retires a finished cycle: it hands the results to the streams, and ends
// the sequences that are done. Callers hold Pipe.mu.

import (
	"fmt"
	"slices"
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
)

func (p *Pipe) retire(b *batch) {
	c := &b.cycle
	p.countCycle(c)
	first, freed := 0, false
	for i, part := range b.parts {
		s, run := part.sequence, &c.Runs[i]
		picks, results := c.Picks[first:part.picks], c.Results[first:part.picks]
		s.inFlight--
		if s.task.ScoreFrom > 0 {
			s.logScores(run.Position, picks, results) // even if it has ended: others may borrow them
		}
		if !s.finished {
			s.computed = run.Position + len(run.Tokens)
			switch last, err := p.deliver(s, picks, results); {
			case err != nil:
				p.end(s.task, err)
			case last || s.computed >= s.end:
				p.finish(s)
			}
		}
		first, freed = part.picks, freed || s.finished || s.preempted
	}
	if freed {
		p.reclaim()
	}
}

func (p *Pipe) countCycle(c *backend.Cycle) {
	switch c.Method {
	case backend.Fused:
		p.totals.FusedCycles++
	case backend.Coils:
		p.totals.CoilCycles++
	}
	if c.Stalled {
		p.totals.Stalls++
	}
}

// deliver adds one run's results to its stream, and reports whether they end
// the sample.
func (p *Pipe) deliver(s *sequence, picks []backend.Pick, results []backend.Result) (last bool, err error) {
	t, stream := s.task, &s.task.stream
	if len(picks) == 0 && t.scored == t.scores.len() {
		return false, nil
	}
	if t.firstOutputAt.IsZero() {
		t.firstOutputAt = time.Now()
	}
	stream.mu.Lock()
	defer stream.unlockAndWake()
	if t.scored < t.scores.len() {
		t.scored = t.scores.finite(t.scored)
		if stream.addScores(t.scores.slice(0, t.scored)); t.scored < t.scores.len() {
			return false, notFinite("the logits")
		}
	}
	for i := range picks {
		switch want, r := picks[i].Want, &results[i]; {
		case want == backend.WantScore, want == backend.WantSample && s.promptOnly:
		case want == backend.WantHidden:
			if !t.pool(r.Hidden) {
				return false, notFinite("the hidden states")
			}
		case !r.Finite():
			return false, notFinite("the logits")
		default:
			token := s.accept(r)
			stream.addToken(token)
			p.totals.GeneratedTokens++
			last = token.Finish != ""
		}
	}
	if t.pooled != nil && s.computed == len(t.Prompt) {
		stream.unread.Embedding = t.embedding()
	}
	if stream.full() && !t.blocked {
		t.blocked = true
		p.requeue(t)
	}
	return last, nil
}

// unblock lets a task go on once its reader has caught up. It takes Pipe.mu.
func (p *Pipe) unblock(t *task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t.stream.mu.Lock()
	t.blocked = t.stream.full()
	t.stream.mu.Unlock()
	p.requeue(t)
	p.admit()
	p.wakeScheduler()
}

// accept makes a sampled token part of the sequence.
func (s *sequence) accept(r *backend.Result) Token {
	s.tokens = append(s.tokens, r.Token)
	s.task.generated++
	token := Token{Sample: s.sample, Seed: s.sampler.Seed, ID: r.Token, LogProb: r.LogProb, Top: candidates(r.Top)}
	if _, ends := slices.BinarySearch(s.task.EndTokens, r.Token); ends {
		token.Finish = FinishStop
	} else if s.computed == s.end {
		token.Finish = FinishLength
	}
	return token
}

// pool adds a hidden state to the sum, and reports whether it was finite.
func (t *task) pool(hidden []float32) bool {
	if t.pooled == nil {
		t.pooled = make([]float64, len(hidden))
	}
	for i, v := range hidden {
		if v-v != 0 {
			return false
		}
		t.pooled[i] += float64(v)
	}
	return true
}

// embedding turns the sum of hidden states into their mean, once.
func (t *task) embedding() []float32 {
	count := 1.0
	if t.Pooling == PoolMean {
		count = float64(len(t.Prompt))
	}
	mean := make([]float32, len(t.pooled))
	for i, sum := range t.pooled {
		mean[i] = float32(sum / count)
	}
	t.pooled = nil
	return mean
}

func candidates(top []backend.Candidate) []Candidate {
	if len(top) == 0 {
		return nil
	}
	out := make([]Candidate, len(top))
	for i, c := range top {
		out[i] = Candidate{ID: c.Token, LogProb: c.LogProb}
	}
	return out
}

func notFinite(what string) error {
	return fmt.Errorf("%w: %s hold a NaN or an infinity; try f32 weights, or check the checkpoint", ErrNotFinite, what)
}
