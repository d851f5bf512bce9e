package testenv

import (
	"context"
	"sync/atomic"
)

// A Countdown is a context whose Err reports that it is cancelled after so many
// calls. It puts a cancellation at a known point of some work, with no clock.
type Countdown struct {
	context.Context
	Left atomic.Int64 // below zero, the calls since it was cancelled
}

// NewCountdown returns a context whose Err is nil for so many calls.
func NewCountdown(parent context.Context, calls int) *Countdown {
	c := &Countdown{Context: parent}
	c.Left.Store(int64(calls))
	return c
}

// Err counts a call.
func (c *Countdown) Err() error {
	if c.Left.Add(-1) < 0 {
		return context.Canceled
	}
	return c.Context.Err()
}
