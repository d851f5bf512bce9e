package server

import (
	"fmt"
	"sync"

	"github.com/gptpipe/gptpipe/gpt"
)

// A waitLimit limits the requests that wait for the model. The model does the queueing,
// but it counts calls, and one request may make thousands.
type waitLimit struct {
	limit int

	mu         sync.Mutex
	unanswered int // requests that have had no output yet: waiting, or in prefill
}

// enter returns a function to call at the request's first output, and at its end.
func (l *waitLimit) enter(m *servedModel) (leave func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.countLocked(m) >= l.limit {
		return nil, fmt.Errorf("%w: %d requests are waiting, which is the limit; try again shortly", gpt.ErrBusy, l.limit)
	}
	l.unanswered++
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.unanswered--
	}), nil
}

func (l *waitLimit) count(m *servedModel) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.countLocked(m)
}

// countLocked estimates how many unanswered requests are waiting, and not in
// prefill: no more than the model has calls waiting. In a burst they may not have
// reached the model yet, so those beyond MaxRunning count in any case.
func (l *waitLimit) countLocked(m *servedModel) int {
	return max(min(l.unanswered, m.Stats().Waiting), l.unanswered-m.info.MaxRunning)
}
