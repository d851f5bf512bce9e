// Package pipe schedules jobs on a model: token ids in, token ids out.
//
// One goroutine owns the device. It batches all running jobs into cycles, keeps
// several cycles in flight, and leaves each result in its job's [Stream], so a
// slow reader delays nobody. Package gpt adds text on top.
package pipe

import (
	"container/list"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/kv"
	"github.com/gptpipe/gptpipe/internal/observe/recorder"
)

// A Pipe runs jobs on a model. Its methods are safe for concurrent use.
type Pipe struct {
	info   Info
	config Config
	limits backend.Limits

	// Only the scheduler's goroutine uses these.
	device   backend.Backend
	flights  []*flight // submitted and not yet retired, oldest first
	spare    []*flight
	lastPick []int32 // the tokens of a run that continues from the device's pick

	wake     chan struct{} // tells an idle scheduler to look again
	arrivals atomic.Int64  // jobs accepted so far
	done     chan struct{} // closed when the device has been freed
	closeErr error         // from freeing it; set before done is closed

	// mu guards the rest, and every task and sequence. It is never held while
	// the device is called, so Run, Stats and cancellation never wait for it.
	mu        sync.Mutex
	line      list.List   // of *task: those with a sequence yet to start, oldest first
	waiting   int         // tasks that have not started
	limited   int         // those of them that MaxWaiting counts
	running   []*sequence // those that hold a slot, oldest first
	slots     []int       // free ones, as a stack
	pool      *kv.Pool
	fences    []*fence
	recorders []*recorder.Recorder // of the running profiles
	totals    Stats
	err       error // why no job is accepted
}

// start takes over a device and runs the scheduler. config has been checked.
func start(device backend.Backend, info Info, config Config) *Pipe {
	p := &Pipe{
		info:     info,
		config:   config,
		limits:   device.Info().Limits,
		device:   device,
		lastPick: []int32{backend.LastPick},
		wake:     make(chan struct{}, 1),
		done:     make(chan struct{}),
		pool:     kv.New(info.Pages, cachedPages(info, config)),
	}
	for slot := info.MaxRunning - 1; slot >= 0; slot-- {
		p.slots = append(p.slots, slot)
	}
	go p.schedule()
	return p
}

// Run checks a job and puts it in line, without waiting. Jobs start in the order
// of their calls. The job is copied. Ending ctx cancels it.
//
// Every refusal comes from here: [ErrInvalid], [ErrTooLong] and [ErrBusy].
func (p *Pipe) Run(ctx context.Context, job Job) (*Stream, error) {
	t, err := newTask(job, p.info.Model, p.config)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	t.stream = &Stream{pipe: p, task: t, ctx: ctx, ready: make(chan struct{}, 1)}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return nil, p.err
	}
	if err := p.enqueue(t); err != nil {
		return nil, err
	}
	if !t.ended {
		t.unwatch = context.AfterFunc(ctx, func() { p.cancel(t, ctx.Err()) })
	}
	return t.stream, nil
}

// Info describes the model and where it runs.
func (p *Pipe) Info() Info {
	info := p.info
	info.Stages = slices.Clone(info.Stages)
	return info
}

// Stats reports the load. It never waits for the device.
func (p *Pipe) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.totals
	stats.Running, stats.Waiting = len(p.running), p.waiting
	stats.PagesUsed, stats.PagesCached = p.pool.Used(), p.pool.Cached()
	stats.Err = p.err
	return stats
}

// ReadBandwidth measures how many bytes a second the device reads from its
// memory. Jobs pause meanwhile, for well under a second.
func (p *Pipe) ReadBandwidth(ctx context.Context) (float64, error) {
	var rate float64
	err := p.fence(ctx, func() (err error) {
		rate, err = p.device.ReadBandwidth()
		return err
	})
	if err != nil {
		return 0, err
	}
	return rate, nil
}

// Close fails all unfinished jobs with [ErrClosed], drains the device and frees
// it. It never waits for a reader, and may be called again.
func (p *Pipe) Close() error {
	p.mu.Lock()
	p.shutDown(fmt.Errorf("the model is %w", ErrClosed))
	p.mu.Unlock()
	<-p.done
	return p.closeErr
}

// lose shuts the pipe down after the device has failed.
func (p *Pipe) lose(err error) {
	p.config.Logger.Error("the device failed; close the model and open it again", zap.Error(err))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shutDown(err)
}

// shutDown refuses further jobs, fails the unfinished ones and tells the
// scheduler to leave.
func (p *Pipe) shutDown(err error) {
	p.err = err
	for p.line.Len() > 0 {
		p.end(p.line.Front().Value.(*task), err)
	}
	for _, s := range p.running {
		p.end(s.task, err)
	}
	p.settle()
	p.rouse()
}

// rouse wakes the scheduler if it is idle.
func (p *Pipe) rouse() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}
