package pipe

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"time"
)

// schedule is the goroutine that owns the device.
func (p *Pipe) schedule() {
	defer close(p.done)
	if err := p.loop(); err != nil {
		p.lose(err)
	}
	p.closeErr = p.device.Close()

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.running {
		s.inFlight = 0 // the device dropped those cycles
	}
	p.flights, p.spare = nil, nil
	p.settle()
}

// loop keeps up to QueueDepth cycles in flight until the pipe is closed, or
// returns the device's error.
func (p *Pipe) loop() error {
	for {
		var err error
		switch next, fenced, closed := p.poll(); {
		case closed:
			return nil
		case next != nil:
			err = p.submit(next)
		case len(p.flights) > 0:
			err = p.retireOldest()
		case fenced:
			err = p.passFences()
		default:
			<-p.wake
			p.gather()
		}
		if err != nil {
			return err
		}
	}
}

// poll plans a cycle if one may be submitted.
func (p *Pipe) poll() (next *flight, fenced, closed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fenced, closed = len(p.fences) > 0, p.err != nil
	if !fenced && !closed && len(p.flights) < p.info.QueueDepth {
		next = p.plan()
	}
	return next, fenced, closed
}

func (p *Pipe) submit(f *flight) error {
	p.flights = append(p.flights, f)
	f.InFlight = len(p.flights)
	if err := p.device.Submit(&f.cycle); err != nil {
		return err
	}
	if every := int64(cmp.Or(p.config.FlushEvery, p.limits.FlushEvery)); every > 0 && f.Number%every == 0 {
		if err := p.device.Flush(); err != nil {
			return err
		}
	}
	f.stamp(&f.Submitted)
	return nil
}

func (p *Pipe) retireOldest() error {
	f := p.flights[0]
	f.stamp(&f.Awaited)
	if err := p.device.Wait(&f.cycle); err != nil {
		return err
	}
	f.stamp(&f.Returned)
	p.flights = slices.Delete(p.flights, 0, 1)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.retire(f)
	p.recordCycle(f)
	f.reset()
	p.spare = append(p.spare, f)
	return nil
}

// Calls that are made together reach an idle scheduler some microseconds apart.
// It lingers while they keep coming, so that they share their first cycle.
const (
	gatherGap    = 25 * time.Microsecond  // it stops when none has come for so long
	gatherLimit  = 500 * time.Microsecond // or after so long in all
	gatherYields = 1000                   // or after so many turns, where the clock is coarse
)

func (p *Pipe) gather() {
	began, seen := time.Now(), p.arrivals.Load()
	var lastArrival time.Duration
	for range gatherYields {
		runtime.Gosched() // a timer would take far longer than the gap
		now := time.Since(began)
		if arrivals := p.arrivals.Load(); arrivals != seen {
			seen, lastArrival = arrivals, now
		}
		if now-lastArrival > gatherGap || now > gatherLimit {
			return
		}
	}
}

// A fence is work that needs the device to itself.
type fence struct {
	ctx    context.Context
	work   func() error
	result chan error
}

// fence drains the device, calls work on the scheduler's goroutine without
// Pipe.mu, and returns its error. If ctx ends first, work may still be running.
func (p *Pipe) fence(ctx context.Context, work func() error) error {
	f := &fence{ctx: ctx, work: work, result: make(chan error, 1)}
	p.mu.Lock()
	p.fences = append(p.fences, f)
	err := p.err
	if err != nil {
		p.fences = nil
	}
	p.mu.Unlock()
	if err != nil {
		return err
	}
	p.rouse()
	select {
	case err := <-f.result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-p.done:
		return p.Stats().Err
	}
}

// passFences runs the waiting fences and then submits a cycle, so that a stream
// of fences cannot stop the jobs.
func (p *Pipe) passFences() error {
	p.mu.Lock()
	fences := p.fences
	p.fences = nil
	p.mu.Unlock()
	for _, f := range fences {
		err := f.ctx.Err()
		if err == nil {
			err = f.work()
		}
		f.result <- err
		if errors.Is(err, ErrDeviceLost) {
			return err
		}
	}
	p.mu.Lock()
	next := p.plan()
	p.mu.Unlock()
	if next == nil {
		return nil
	}
	return p.submit(next)
}
