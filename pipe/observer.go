package pipe

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// An observer is told what the pipe does. Its methods are called with Pipe.mu
// held, so never two at once: they must be quick and must not call the pipe.
type observer interface {
	// cycleRetired is called for each profiled cycle, in order. Both arguments
	// are reused afterwards.
	cycleRetired(*cycleRecord, *backend.Cycle)
	// jobEnded is called for each accepted job that ends, whenever it began.
	jobEnded(jobRecord)
}

// A cycleRecord is the host's side of a cycle. Times are set only where the
// cycle is profiled.
type cycleRecord struct {
	Number                 int64 // from 1, since the pipe was opened
	DecodeRows, PromptRows int
	InFlight               int // cycles, once this one was submitted

	Planned, Submitted time.Time // before planning; after Submit and any Flush
	Awaited, Returned  time.Time // before and after Wait
	Retired            time.Time // after its results were handed out

	// The load at Retired.
	Running, Waiting, PagesUsed, PagesCached int
}

// A jobRecord is the life of a job.
type jobRecord struct {
	ID int64 // rises with each call of Run
	// Started and FirstOutput are zero if the job did not get so far.
	Queued, Started, FirstOutput, Ended time.Time

	PromptTokens, ReusedTokens, ScoredTokens, GeneratedTokens int

	Samples int
	Pooling Pooling
	Err     error // nil if it ran to its end
}

// observe drains the device and has every cycle from then on profiled for o.
func (p *Pipe) observe(o observer) error {
	return p.fence(context.Background(), func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.observers = append(p.observers, o)
		return nil
	})
}

// unobserve waits until o has seen the cycles in flight, or the pipe has shut
// down. o is not called afterwards.
func (p *Pipe) unobserve(o observer) {
	remove := func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.observers = slices.DeleteFunc(p.observers, func(other observer) bool { return other == o })
		return nil
	}
	if p.fence(context.Background(), remove) != nil {
		_ = remove()
	}
}

func (p *Pipe) reportCycle(f *flight) {
	if !f.cycle.Profile {
		return
	}
	f.Retired = time.Now()
	f.Running, f.Waiting, f.PagesUsed, f.PagesCached = len(p.running), p.waiting, p.pool.Used(), p.pool.Cached()
	for _, o := range p.observers {
		o.cycleRetired(&f.cycleRecord, &f.cycle)
	}
}

func (p *Pipe) reportJob(t *task, reason error) {
	if errors.Is(reason, io.EOF) {
		reason = nil
	}
	for _, o := range p.observers {
		o.jobEnded(jobRecord{
			ID: t.id, Queued: t.queuedAt, Started: t.startedAt, FirstOutput: t.firstOutputAt, Ended: time.Now(),
			PromptTokens: len(t.Prompt), ReusedTokens: t.reused, ScoredTokens: t.scored, GeneratedTokens: t.generated,
			Samples: t.Samples, Pooling: t.Pooling, Err: reason,
		})
	}
}
