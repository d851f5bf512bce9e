package pipe

// Calls that are made together reach the scheduler some microseconds apart. In
// this file it lingers while they keep coming, so that they share a cycle.

import (
	"runtime"
	"time"
)

const (
	lingerGap    = 25 * time.Microsecond  // it stops when no call has come for so long
	lingerLimit  = 500 * time.Microsecond // or after so long in all
	lingerYields = 1000                   // or after so many turns, where the clock is coarse
	// lingerLoaded is the limit while an idle device has more than a chunk of texts
	// to score or embed. It is about what one more cycle costs a GPU.
	lingerLoaded = 150 * time.Microsecond
)

// traffic tells a lone caller from a crowd.
type traffic struct {
	arrivals int64 // when the scheduler last fell idle
	lone     bool  // only one job had come since the time before
}

// idle waits for work. A caller that was alone last time is not kept waiting for others.
func (p *Pipe) idle() {
	if n := p.arrivals.Load(); n != p.traffic.arrivals {
		p.traffic = traffic{n, n == p.traffic.arrivals+1}
	}
	<-p.wake
	if arrived := p.arrivals.Load() - p.traffic.arrivals; arrived > 1 || arrived == 1 && !p.traffic.lone {
		p.linger(lingerLoaded)
	}
}

// linger yields until calls stop coming. It takes no longer than loaded once more
// than a chunk of texts has come.
func (p *Pipe) linger(loaded time.Duration) {
	began, seen := time.Now(), p.arrivals.Load()
	var lastArrival time.Duration
	for range lingerYields {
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
