package desc

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend/desc/layout"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// ReadBandwidth times a kernel that reads a buffer far larger than the caches.
//
// Its failure does not count as a lost device: the likeliest cause is that others
// have left no room for the buffer, and a real loss shows in the next cycle.
func (b *Backend) ReadBandwidth() (float64, error) {
	rate, err := b.readBandwidth()
	if err != nil {
		return 0, fmt.Errorf("measuring the bandwidth of %s (%s): %w", b.device.ID, b.device.Name, err)
	}
	return rate, nil
}

func (b *Backend) readBandwidth() (float64, error) {
	const groupBytes, lineBytes, runs = 64 << 10, 64, 5
	size := int64(2 << 30)
	if b.path == tuning.Serial {
		size = 256 << 20
	}
	size = layout.RoundUp(min(size, b.device.MemoryBytes/16), groupBytes)
	memory, err := b.context.CreateBuffer(cl.MemReadWrite, size)
	if err != nil {
		return 0, err
	}
	defer memory.Release()

	k := b.kernels.readMemory
	err = cmp.Or(
		k.set("memory", memory), k.set("count", groupBytes/lineBytes),
		b.profiling.EnqueueFillBuffer(memory, 0x5a3c96e1, 0, size, nil))
	var event cl.Event
	defer event.Release()
	var took []time.Duration
	for err == nil && len(took) < runs {
		began := time.Now()
		err = cmp.Or(
			b.profiling.EnqueueKernel(k.handle, [3]int{int(size/groupBytes) * k.group}, [3]int{k.group}, &event),
			event.Wait())
		times, timesErr := b.timesOf(&event)
		if times.End-times.Start < time.Microsecond { // the driver has no clock
			times = cl.Times{End: time.Since(began)}
		}
		took, err = append(took, times.End-times.Start), cmp.Or(err, timesErr)
	}
	if err != nil {
		return 0, err
	}
	slices.Sort(took)
	return float64(size) / max(took[runs/2], time.Microsecond).Seconds(), nil
}
