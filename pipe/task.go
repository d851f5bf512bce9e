package pipe

import (
	"cmp"
	"container/list"
	"fmt"
	"slices"
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/kv"
	"github.com/gptpipe/gptpipe/model"
)

// A task is a checked copy of a [Job], and its progress.
//
// Its first sequence, the parent, computes the prompt with its scores and its
// embedding, and goes on as sample 0. Each further sample is a fork: it shares
// the prompt's pages but for the last, which it copies, and starts by computing
// the prompt's last token again. A fork can so start at any time after the
// parent, and is from its first row an ordinary decoding sequence.
type task struct {
	Job
	sampler   backend.Sampler // of sample 0
	rows      int             // positions of the prompt that must be computed
	positions int             // most that a sequence computes
	reusable  int             // leading positions that no pick needs, so that cached ones serve
	cacheable int             // leading positions that are worth caching

	id      int64
	stream  *Stream
	unwatch func() bool   // stops watching the context
	queued  *list.Element // in Pipe.queue, while a sequence is yet to start

	started   int          // sequences that were given a slot, or skipped
	skip      map[int]bool // samples that were stopped before they started
	live      int          // sequences that have started and not finished
	holders   int          // sequences that hold a slot
	shared    kv.Table     // the prompt's pages, held for forks
	prefilled bool         // the whole prompt has been planned, so forks may run
	ended     bool

	scored int       // scores delivered
	pooled []float64 // sum of the hidden states so far

	queuedAt, startedAt, firstOutputAt time.Time
	reused, generated                  int
}

// A sequence is a prompt and one continuation of it. It holds a slot, which is its
// place in the device's per-sequence state, and a page table.
type sequence struct {
	task    *task
	sample  int
	slot    int
	table   kv.Table
	sampler backend.Sampler
	tokens  []int32 // the prompt, then the accepted samples; it never moves

	planned  int // positions that cycles have been given
	computed int // positions whose cycles have retired
	end      int // planned stops here
	inFlight int // cycles in flight that have rows of it

	begun      bool // some cycle has had rows of it
	promptOnly bool // a parent that computes the prompt but does not sample
	finished   bool // its further results are dropped
}

// prefilling reports whether the sequence is a parent with prompt rows to plan.
func (s *sequence) prefilling() bool {
	return s.sample == 0 && !s.finished && s.planned < s.task.rows
}

// decoding reports whether the sequence has rows to plan, one at a time.
func (s *sequence) decoding() bool {
	return s.task.prefilled && !s.finished && s.planned < s.end
}

// sequences returns the number of sequences that the task runs in all.
func (t *task) sequences() int { return max(t.Samples, 1) }

// newTask checks a job against a model and copies it.
func newTask(job Job, m model.Config, config Config) (*task, error) {
	if err := job.check(m); err != nil {
		return nil, err
	}
	sampled := min(m.Vocab, cmp.Or(config.Tokens, m.Vocab), cmp.Or(job.SampleBelow, m.Vocab))
	sampler, err := job.Sampling.sampler(m.Vocab, sampled)
	if err != nil {
		return nil, err
	}
	t := &task{Job: job, sampler: sampler}
	t.Prompt, t.EndTokens, t.Sampling = slices.Clone(job.Prompt), sortedSet(job.EndTokens), Sampling{}

	length := len(job.Prompt)
	t.reusable = length - 1
	if t.ScoreFrom == length {
		t.ScoreFrom = 0
	}
	if t.ScoreFrom > 0 {
		t.rows, t.reusable = length-1, t.ScoreFrom-1 // the last token predicts nothing
	}
	if t.Pooling == PoolMean {
		t.reusable = 0
	}
	if t.Samples > 0 || t.Pooling != PoolNone {
		t.rows = length
	}

	t.positions = t.rows
	switch {
	case t.Samples > 0:
		t.positions = m.Context
		if t.MaxTokens > 0 && t.MaxTokens <= m.Context-length {
			t.positions = length + t.MaxTokens - 1 // the last token is never computed
		}
		t.cacheable = t.positions
	case !t.Continues:
		// A corpus that is scored or embedded would only flush the cache. What
		// comes again is the context before the scored part.
		t.cacheable = max(t.ScoreFrom-1, 0)
	}
	if config.NoPrefixReuse {
		t.reusable, t.cacheable = 0, 0
	}
	return t, nil
}

func (j *Job) check(m model.Config) error {
	switch {
	case len(j.Prompt) == 0:
		return fmt.Errorf("%w: the prompt is empty; give at least one token", ErrInvalid)
	case len(j.Prompt) > m.Context:
		return fmt.Errorf("%w: the prompt has %d tokens and the model's context holds %d; shorten it",
			ErrTooLong, len(j.Prompt), m.Context)
	case j.ScoreFrom < 0 || j.ScoreFrom > len(j.Prompt):
		return fmt.Errorf("%w: ScoreFrom is %d; it must be from 0 to the prompt's length, %d",
			ErrInvalid, j.ScoreFrom, len(j.Prompt))
	case j.Pooling < PoolNone || j.Pooling > PoolLast:
		return fmt.Errorf("%w: there is no Pooling %d; use PoolMean or PoolLast", ErrInvalid, j.Pooling)
	case j.Samples < 0:
		return fmt.Errorf("%w: Samples is %d; it must not be negative", ErrInvalid, j.Samples)
	case j.MaxTokens < 0:
		return fmt.Errorf("%w: MaxTokens is %d; it must not be negative", ErrInvalid, j.MaxTokens)
	case j.SampleBelow < 0:
		return fmt.Errorf("%w: SampleBelow is %d; it must not be negative", ErrInvalid, j.SampleBelow)
	case j.Top < 0 || j.Top > m.Vocab:
		return fmt.Errorf("%w: Top is %d; it must be from 0 to the vocabulary's size, %d", ErrInvalid, j.Top, m.Vocab)
	}
	if err := checkIDs("the prompt", j.Prompt, m.Vocab); err != nil {
		return err
	}
	return checkIDs("EndTokens", j.EndTokens, m.Vocab)
}

func checkIDs(where string, ids []int32, count int) error {
	for _, id := range ids {
		if id < 0 || int(id) >= count {
			return fmt.Errorf("%w: %s holds the token id %d; ids run from 0 to %d", ErrInvalid, where, id, count-1)
		}
	}
	return nil
}

func sortedSet(ids []int32) []int32 {
	ids = slices.Clone(ids)
	slices.Sort(ids)
	return slices.Compact(ids)
}
