// Package stages is pipeline parallelism: a back end that chains others, each of
// which holds a range of the model's blocks.
//
// A cycle passes through the stages as a micro-batch. Each stage has a goroutine
// that starts a micro-batch as soon as its input is there, so with several in
// flight the devices work side by side. The residual stream travels through the
// host, so the stages may be of any kind.
package stages

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/gptpipe/gptpipe/internal/backend"
)

const (
	// depthPerDevice is the micro-batches in flight for each device. It keeps the
	// pipeline bubble, (devices − 1) / (depth + devices − 1), under an eighth.
	depthPerDevice = 8
	// queueLength micro-batches may wait for a stage before Submit blocks.
	queueLength = 256
)

// A Stage is a back end and the device that it runs on.
type Stage struct {
	Backend backend.Backend
	// Device is the same for stages that share a device. They take turns at it.
	Device int
	// OnHost says that the device is the host's own processor. Its driver may
	// compute inside Submit, where a second micro-batch would delay the first one's
	// result. So it is given one at a time.
	OnHost bool
}

// A Chain runs cycles through its stages in order.
type Chain struct {
	info    backend.Info
	width   int
	workers []*worker

	// ctx ends with the first failure of a stage as its cause, or with Close.
	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	inFlight, spare []*microBatch
}

var _ backend.Backend = (*Chain)(nil)

// New takes over back ends whose ranges of blocks, in order, make up a model of
// the given width.
func New(stages []Stage, width int) *Chain {
	c := &Chain{info: describe(stages), width: width}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	for i, s := range stages {
		w := &worker{Stage: s, index: i, inbox: make(chan *microBatch, queueLength), depth: s.Backend.Info().Depth}
		if s.OnHost {
			w.depth = 1
		}
		for _, other := range c.workers {
			if other.Device == s.Device {
				w.share(other)
			}
		}
		if i > 0 {
			c.workers[i-1].next = w
		}
		c.workers = append(c.workers, w)
	}
	for _, w := range c.workers {
		c.running.Go(func() {
			if err := w.run(c.ctx); err != nil {
				c.stop(w.blame(err))
			}
		})
	}
	return c
}

// describe returns the sum of the stages' sizes and the least of their limits.
func describe(stages []Stage) backend.Info {
	all := backend.Info{Method: "stages", Limits: stages[len(stages)-1].Backend.Info().Limits}
	var (
		seen       []int
		ids, names []string
	)
	for _, s := range stages {
		one := s.Backend.Info()
		all.WeightBytes += one.WeightBytes
		all.PageBytes += one.PageBytes
		all.Slots, all.Pages = min(all.Slots, one.Slots), min(all.Pages, one.Pages)
		all.Rows, all.Chunk = min(all.Rows, one.Rows), min(all.Chunk, one.Chunk)
		all.TableEntries = min(all.TableEntries, one.TableEntries)
		if !slices.Contains(seen, s.Device) {
			seen, ids, names = append(seen, s.Device), append(ids, one.Device), append(names, one.Name)
		}
	}
	all.Device, all.Name = strings.Join(ids, ","), strings.Join(names, ", ")
	if len(stages) > 1 {
		// Even on one device, the first stage cannot see what the last one sampled.
		all.MicroBatches = max(len(seen), 2)
		all.Depth = depthPerDevice * all.MicroBatches
	}
	return all
}

// Info implements [backend.Backend].
func (c *Chain) Info() backend.Info { return c.info }

// Submit implements [backend.Backend].
func (c *Chain) Submit(cycle *backend.Cycle) error {
	var m *microBatch
	if n := len(c.spare); n > 0 {
		m, c.spare = c.spare[n-1], c.spare[:n-1]
	} else {
		m = newMicroBatch(len(c.workers))
	}
	m.load(cycle, c.width)
	c.inFlight = append(c.inFlight, m)
	select {
	case c.workers[0].inbox <- m:
	case <-c.ctx.Done():
	}
	return context.Cause(c.ctx)
}

// Flush implements [backend.Backend]. Stages start on their own.
func (c *Chain) Flush() error { return context.Cause(c.ctx) }

// Wait implements [backend.Backend]. After a failure in any stage it returns at
// once, without waiting for the others.
func (c *Chain) Wait(cycle *backend.Cycle) error {
	m := c.inFlight[0]
	select {
	case <-m.done:
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
	c.inFlight = slices.Delete(c.inFlight, 0, 1)
	m.unload(cycle)
	c.spare = append(c.spare, m)
	return nil
}

// ReadBandwidth implements [backend.Backend]. It is the rate at which a single
// cycle could read all the weights, one stage after another.
func (c *Chain) ReadBandwidth() (float64, error) {
	if err := context.Cause(c.ctx); err != nil {
		return 0, err
	}
	rates := map[int]float64{} // by device
	var seconds float64
	for _, w := range c.workers {
		if rates[w.Device] == 0 {
			rate, err := w.Backend.ReadBandwidth()
			if err != nil {
				return 0, w.blame(err)
			}
			rates[w.Device] = rate
		}
		seconds += float64(w.Backend.Info().WeightBytes) / rates[w.Device]
	}
	return float64(c.info.WeightBytes) / seconds, nil
}

// Close implements [backend.Backend].
func (c *Chain) Close() error {
	c.stop(fmt.Errorf("%w: the stages are closed", backend.ErrDeviceLost))
	c.running.Wait()
	var errs []error
	for _, w := range c.workers {
		if err := w.Backend.Close(); err != nil {
			errs = append(errs, w.blame(err))
		}
	}
	c.workers, c.inFlight, c.spare = nil, nil, nil
	return errors.Join(errs...)
}
