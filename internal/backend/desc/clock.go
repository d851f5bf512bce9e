package desc

import (
	"cmp"
	"time"

	"github.com/gptpipe/gptpipe/cl"
)

// appleTick is the nanoseconds in a tick of Apple silicon's 24 MHz timer. Apple's driver is
// reported to give events' times in those ticks, where OpenCL asks for nanoseconds.
const appleTick = 125.0 / 3

// findClockUnit learns whether Apple's driver counts in ticks, by timing a pause on the
// device's clock and on the host's. Its Macs with Intel processors count in nanoseconds.
func (b *Backend) findClockUnit() error {
	const pause = 2 * time.Millisecond
	if b.device.cl.Platform.Name != "Apple" {
		return nil
	}
	var events [2]cl.Event
	defer events[0].Release()
	defer events[1].Release()
	mark := func(event *cl.Event) error {
		return b.profiling.EnqueueWriteBuffer(b.buffers.plan, true, 0, make([]byte, 4), event)
	}
	if err := mark(&events[0]); err != nil {
		return err
	}
	began := time.Now()
	time.Sleep(pause)
	least := time.Since(began) // that lies between the two commands
	if err := mark(&events[1]); err != nil {
		return err
	}
	first, errFirst := b.timesOf(&events[0])
	second, errSecond := b.timesOf(&events[1])
	b.clockInTicks = second.End-first.End < least/2
	return cmp.Or(errFirst, errSecond)
}

// timesOf returns the times of a finished command.
func (b *Backend) timesOf(event *cl.Event) (cl.Times, error) {
	t, err := event.Times()
	scale := cmp.Or(b.options.testHooks.clockSpeed, 1)
	if b.clockInTicks {
		scale *= appleTick
	}
	if scale != 1 {
		for _, each := range []*time.Duration{&t.Queued, &t.Submitted, &t.Start, &t.End} {
			*each = time.Duration(float64(*each) * scale)
		}
	}
	return t, err
}
