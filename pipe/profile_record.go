package pipe

// This file tells the recorders of running profiles what the pipe does.

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/gptpipe/gptpipe/internal/observe/recorder"
	"github.com/gptpipe/gptpipe/profile"
)

// A cycleRecord is the host's side of a cycle. Times are set only where the
// cycle is profiled.
type cycleRecord struct {
	Number                 int64 // from 1, since the pipe was opened
	DecodeRows, PromptRows int
	InFlight               int // cycles, once this one was submitted

	Planned, Submitted time.Time // before planning; after Submit and any Flush
	Awaited, Returned  time.Time // before and after Wait
}

// attach drains the device and has every cycle from then on profiled for r.
func (p *Pipe) attach(r *recorder.Recorder) error {
	return p.fence(context.Background(), func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.recorders = append(p.recorders, r)
		return nil
	})
}

// detach waits until r has the cycles in flight, or the pipe has shut down. It
// is given nothing afterwards.
func (p *Pipe) detach(r *recorder.Recorder) {
	remove := func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.recorders = slices.DeleteFunc(p.recorders, func(other *recorder.Recorder) bool { return other == r })
		return nil
	}
	if p.fence(context.Background(), remove) != nil {
		_ = remove()
	}
}

// recordCycle is called with Pipe.mu held, once a cycle's results are handed out.
func (p *Pipe) recordCycle(b *batch) {
	if !b.cycle.Profile {
		return
	}
	retired := time.Now()
	for _, r := range p.recorders {
		r.AddCycle(profile.Cycle{
			Number: b.Number, DecodeRows: b.DecodeRows, PromptRows: b.PromptRows, InFlight: b.InFlight,
			PagesUsed: p.kvPool.Used(), PagesCached: p.kvPool.Cached(),
			Planned: r.Since(b.Planned), Submitted: r.Since(b.Submitted),
			Awaited: r.Since(b.Awaited), Returned: r.Since(b.Returned), Retired: r.Since(retired),
		}, &b.cycle)
	}
}

// recordJob is called with Pipe.mu held as a job ends, whenever it began.
func (p *Pipe) recordJob(t *task, reason error) {
	if errors.Is(reason, io.EOF) {
		reason = nil
	}
	for _, r := range p.recorders {
		ended := time.Now()
		r.AddRequest(profile.Request{
			ID: t.id, Queued: r.Since(t.queuedAt), Ended: r.Since(ended),
			Started: r.Since(cmp.Or(t.startedAt, ended)), FirstOutput: r.Since(cmp.Or(t.firstOutputAt, ended)),
			PromptTokens: len(t.Prompt), ReusedTokens: t.reused, ScoredTokens: t.scored, GeneratedTokens: t.generated,
			Err: reason,
		})
	}
}
