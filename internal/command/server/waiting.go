package server

import (
	"fmt"
	"sync"

	"github.com/gptpipe/gptpipe/gpt"
)

// A load counts the requests that use the model, to limit those that wait and to
// share the model among them. The model does both too, but by calls, and one
// request may make thousands.
type load struct {
	maxWaiting int

	mu    sync.Mutex
	calls int // in the model, that need slots
	// Requests with sequences that have had no output yet. Some are known to wait.
	// The others' may only be in prefill.
	waiting, unanswered int
}

// A ticket is one request's part of a load. Its fields are guarded by load.mu.
type ticket struct {
	load  *load
	model *servedModel

	slots    int  // that its calls could fill
	rows     int  // of the prompts of its calls that have had no output yet
	silent   int  // sequences that have had no output yet
	heldBack bool // it has calls that it may not make yet
	counted  *int // load.waiting, load.unanswered or nil
}

// enter admits a request for so many sequences, until the ticket leaves.
func (l *load) enter(m *servedModel, sequences int) (*ticket, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.countLocked(m) >= l.maxWaiting {
		return nil, fmt.Errorf("%w: %d requests are waiting, which is the limit; try again shortly", gpt.ErrBusy, l.maxWaiting)
	}
	t := &ticket{load: l, model: m, silent: sequences}
	t.recount()
	return t, nil
}

// countWaiting returns the number of requests with work that has not started.
func (l *load) countWaiting(m *servedModel) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.countLocked(m)
}

// countLocked estimates how many unanswered requests are waiting, and not in
// prefill: no more than the model has waiting. In a burst they may not have
// reached the model yet, so those beyond MaxRunning count in any case.
func (l *load) countLocked(m *servedModel) int {
	return l.waiting + max(min(l.unanswered, m.Stats().Waiting), l.unanswered-m.info.MaxRunning)
}

func (t *ticket) recount() {
	if t.counted != nil {
		*t.counted--
	}
	switch {
	case t.heldBack || t.silent > t.model.info.MaxRunning:
		t.counted = &t.load.waiting
	case t.silent > 0:
		t.counted = &t.load.unanswered
	default:
		t.counted = nil
		return
	}
	*t.counted++
}

func (t *ticket) update(change func()) {
	t.load.mu.Lock()
	defer t.load.mu.Unlock()
	change()
	t.recount()
}

// A callSize is what a call asks of the model.
type callSize struct {
	rows    int // of its prompt, that it must compute; at least one
	shared  int // further rows, that the call before it computes
	samples int // 0 if it only scores or embeds, and so needs no slot
}

func (s callSize) sequences() int { return max(s.samples, 1) }

// mayCall reports whether a request that has calls in the model may make another.
//
// Its prompts need only fill the cycles in flight and two more: any beyond that would
// be ahead of a newcomer's. A prompt that is mostly the one before it may go further,
// since the model shares a prefix's scores only between calls that overlap in time.
//
// The requests that wait get equal shares of the slots. They leave a sixteenth to
// newcomers, since the model seldom pre-empts a call's only sequence.
func (t *ticket) mayCall(size callSize) bool {
	l, info := t.load, &t.model.info
	mostRows := (info.QueueDepth + 2) * info.MaxRows
	if size.shared > size.rows {
		mostRows *= 2
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if full := t.rows >= mostRows; full || size.samples == 0 {
		return !full
	}
	slots, sharers := info.MaxRunning-info.MaxRunning/16, l.waiting
	if t.counted != &l.waiting {
		sharers++
	}
	// A slow reader's calls last longer than their slots do, so the model may know of
	// free ones. It has seen this request's calls once they have all had output.
	return t.slots < slots/sharers && (l.calls < slots || t.rows == 0 && t.model.Stats().Running < slots)
}

// call counts a call until it has returned. started counts a sequence's first output,
// and reports whether that is the call's first.
func (t *ticket) call(size callSize) (started func() bool, returned func()) {
	calls, rows := min(size.samples, 1), size.rows
	t.update(func() { t.rows, t.slots, t.load.calls = t.rows+rows, t.slots+size.samples, t.load.calls+calls })
	started = func() (first bool) {
		t.update(func() { t.rows, t.silent = t.rows-rows, t.silent-1 })
		first, rows = rows > 0, 0
		return first
	}
	return started, func() { t.update(func() { t.slots, t.load.calls = t.slots-size.samples, t.load.calls-calls }) }
}

func (t *ticket) holdBack(held bool) { t.update(func() { t.heldBack = held }) }

func (t *ticket) leave() { t.update(func() { t.silent, t.heldBack = 0, false }) }
