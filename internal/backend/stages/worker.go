package stages

import (
	"context"
	"fmt"
	"slices"
)

// A worker is the goroutine that drives one stage.
type worker struct {
	Stage
	index int
	inbox chan *microBatch
	next  *worker // nil for the last
	depth int     // most micro-batches on the device at once

	// turn, where stages share a device, is held from Submit to Wait, so that
	// they do not fight over its cores.
	turn chan struct{}
}

// share makes two workers take turns at their device.
func (w *worker) share(other *worker) {
	if other.turn == nil {
		other.turn = make(chan struct{}, 1)
	}
	w.turn, w.depth, other.depth = other.turn, 1, 1
}

// run passes micro-batches on in order, until ctx ends or the device fails.
func (w *worker) run(ctx context.Context) error {
	var queued []*microBatch // on the device, oldest first
	for ctx.Err() == nil {
		if len(queued) == 0 || len(queued) < w.depth && len(w.inbox) > 0 {
			m, ok := w.receive(ctx)
			if !ok {
				break
			}
			if err := w.Backend.Submit(&m.cycles[w.index]); err != nil {
				return err
			}
			queued = append(queued, m)
			continue
		}
		m := queued[0]
		if err := w.Backend.Wait(&m.cycles[w.index]); err != nil {
			return err
		}
		queued = slices.Delete(queued, 0, 1)
		w.send(ctx, m)
	}
	return nil
}

// receive waits for a micro-batch and for the device.
func (w *worker) receive(ctx context.Context) (m *microBatch, ok bool) {
	select {
	case m = <-w.inbox:
	case <-ctx.Done():
		return nil, false
	}
	if w.turn == nil {
		return m, true
	}
	select {
	case w.turn <- struct{}{}:
		return m, true
	case <-ctx.Done():
		return nil, false
	}
}

// send gives up the device and a finished micro-batch.
func (w *worker) send(ctx context.Context, m *microBatch) {
	if w.turn != nil {
		<-w.turn
	}
	if w.next == nil {
		m.done <- struct{}{}
		return
	}
	select {
	case w.next.inbox <- m:
	case <-ctx.Done():
	}
}

// blame names the stage and its device in an error.
func (w *worker) blame(err error) error {
	info := w.Backend.Info()
	return fmt.Errorf("stage %d on %s (%s): %w", w.index, info.Device, info.Name, err)
}
