package pipe

// Calls that are made together reach the scheduler some microseconds apart. In
// this file it lingers while they keep coming, so that they share a cycle.

import (
	"runtime"
	"time"
)

const (
	lingerGap    = 100 * time.Microsecond // it stops when no call has come for so long
	lingerLimit  = 500 * time.Microsecond // or after so long in all
	lingerYields = 1000                   // or after so many turns, where the clock is coarse
	// lingerLoaded is the limit while an idle device has more than a chunk of texts
	// to score or embed. It is about what one more cycle costs a GPU.
	lingerLoaded = 150 * time.Microsecond
)

// A burst is the calls between two times at which the scheduler was idle. The last
// one's size is the guess at the next one's, so a caller that is alone each time is
// never kept waiting, nor is a batch that is complete.
type burst struct {
	before   int64 // Pipe.arrivals when it began
	expected int64
}

// idle waits for work.
func (p *Pipe) idle() {
	if n := p.arrivals.Load(); n != p.burst.before {
		p.burst = burst{before: n, expected: n - p.burst.before}
	}
	if <-p.wake; p.arrivals.Load() != p.burst.before {
		p.linger(lingerLoaded)
	}
}

// lingerBehind lets calls gather while the device is busy with a large cycle of prompts.
func (p *Pipe) lingerBehind() {
	if n := len(p.batches); n > 0 && n < p.info.QueueDepth {
		if last := p.batches[n-1]; last.PromptRows > p.limits.Chunk && last.DecodeRows == 0 && p.arrivals.Load() > last.arrivals {
			p.linger(lingerLimit)
		}
	}
}

// linger yields until the expected calls have come, or calls stop coming. It takes
// no longer than loaded once there is more than a chunk of texts.
func (p *Pipe) linger(loaded time.Duration) {
	began, seen := time.Now(), p.arrivals.Load()
	var lastArrival time.Duration
	for turn := 0; turn < lingerYields && seen-p.burst.before != p.burst.expected; turn++ {
		runtime.Gosched() // a timer would take far longer than the gap
		now := time.Since(began)
		if arrivals := p.arrivals.Load(); arrivals != seen {
			seen, lastArrival = arrivals, now
		}
		if now-lastArrival > lingerGap || now > lingerLimit || now > loaded && p.slotlessRows.Load() > int64(p.limits.Chunk) {
			return
		}
	}
}
