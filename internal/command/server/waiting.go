package server

import (
	"fmt"
	"sync"

	"github.com/gptpipe/gptpipe/gpt"
)

// A line limits the requests that wait for the model. The model does the queueing,
// but it counts calls, and one request may make thousands.
type line struct {
	limit int

	mu     sync.Mutex
	silent int // requests that have had no output yet: waiting, or in their prompt
}

// enter returns a function to call at the request's first output, and at its end.
func (l *line) enter(m *servedModel) (leave func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waitingOf(m) >= l.limit {
		return nil, fmt.Errorf("%w: %d requests are waiting, which is the limit; try again shortly", gpt.ErrBusy, l.limit)
	}
	l.silent++
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.silent--
	}), nil
}

func (l *line) waiting(m *servedModel) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waitingOf(m)
}

// waitingOf takes no more of the silent requests than the model has calls waiting.
// In a burst they may not have reached it yet, but those that it has no room to
// run are waiting all the same.
func (l *line) waitingOf(m *servedModel) int {
	return max(min(l.silent, m.Stats().Waiting), l.silent-m.info.MaxRunning)
}
