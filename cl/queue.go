package cl

import "unsafe"

const (
	queueProfilingEnable = 1 << 1
	mapRead              = 1 << 0
	mapWrite             = 1 << 1
)

// A CommandQueue runs commands on a device, in order.
//
// Each Enqueue method takes an event, which may be nil. If it is not, it is
// released, and then stands for the new command.
type CommandQueue struct {
	driver *driver
	handle uintptr
}

// CreateCommandQueue returns a new queue. Its events have times only if
// profiling is set, which cannot be changed later.
func (c *Context) CreateCommandQueue(profiling bool) (*CommandQueue, error) {
	var properties uintptr
	if profiling {
		properties = queueProfilingEnable
	}
	f := c.driver.frame()
	defer f.free()
	handle, err := c.create(f, createCommandQueue, c.device.handle, properties)
	if err != nil {
		return nil, err
	}
	return &CommandQueue{driver: c.driver, handle: handle}, nil
}

// EnqueueKernel launches global work-items in groups of local. Trailing
// dimensions that are 0 in global are unused. Each global size is a multiple of
// the local one, where 0 counts as 1; a local of all zeros leaves the choice to
// the driver.
func (q *CommandQueue) EnqueueKernel(k *Kernel, global, local [3]int, event *Event) error {
	f := q.driver.frame()
	defer f.free()
	blame := func(err error) error {
		return explain(err, "kernel %s, %v work-items in groups of %v (at most %d)", k.Name, global, local, k.MaxWorkGroupSize)
	}
	dimensions := 3
	for dimensions > 1 && global[dimensions-1] == 0 {
		dimensions--
	}
	for i := range dimensions {
		group := max(local[i], 1)
		switch {
		case global[i] <= 0:
			return blame(check(enqueueNDRangeKernel, invalidGlobalWorkSize))
		case local[i] < 0 || global[i]%group != 0: // later versions of OpenCL allow a remainder
			return blame(check(enqueueNDRangeKernel, InvalidWorkGroupSize))
		}
		f.sizes[i], f.sizes[3+i] = uintptr(global[i]), uintptr(group)
	}
	var localSizes uintptr
	if local != [3]int{} {
		localSizes = field(&f.sizes[3])
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.checkLaunch(); err != nil {
		return err
	}
	err := q.enqueue(f, enqueueNDRangeKernel, event, k.handle, uintptr(dimensions), 0, field(&f.sizes[0]), localSizes)
	if err != nil {
		return blame(err)
	}
	return nil
}

// EnqueueWriteBuffer copies data to the buffer at offset. Unless the call is
// blocking, the caller must keep data reachable and unchanged until the command
// has finished.
func (q *CommandQueue) EnqueueWriteBuffer(buffer *MemObject, blocking bool, offset int64, data []byte, event *Event) error {
	return q.transfer(enqueueWriteBuffer, buffer, blocking, offset, data, event)
}

// EnqueueReadBuffer fills data from the buffer at offset. Unless the call is
// blocking, the caller must keep data reachable, and leave it alone, until the
// command has finished.
func (q *CommandQueue) EnqueueReadBuffer(buffer *MemObject, blocking bool, offset int64, data []byte, event *Event) error {
	return q.transfer(enqueueReadBuffer, buffer, blocking, offset, data, event)
}

func (q *CommandQueue) transfer(fn function, buffer *MemObject, blocking bool, offset int64, data []byte, event *Event) error {
	if err := buffer.checkRange(fn, offset, int64(len(data))); err != nil {
		return err
	}
	var block uintptr
	if blocking {
		block = 1
	}
	f := q.driver.frame()
	defer f.free()
	return q.enqueue(f, fn, event, buffer.handle, block, uintptr(offset), uintptr(len(data)), hold(f, &data[0]))
}

// EnqueueCopyBuffer copies size bytes on the device. The ranges must not overlap.
func (q *CommandQueue) EnqueueCopyBuffer(src, dst *MemObject, srcOffset, dstOffset, size int64, event *Event) error {
	if err := src.checkRange(enqueueCopyBuffer, srcOffset, size); err != nil {
		return err
	}
	if err := dst.checkRange(enqueueCopyBuffer, dstOffset, size); err != nil {
		return err
	}
	f := q.driver.frame()
	defer f.free()
	return q.enqueue(f, enqueueCopyBuffer, event, src.handle, dst.handle, uintptr(srcOffset), uintptr(dstOffset), uintptr(size))
}

// EnqueueFillBuffer repeats a 32-bit pattern over size bytes at offset. Both are
// multiples of 4.
func (q *CommandQueue) EnqueueFillBuffer(buffer *MemObject, pattern uint32, offset, size int64, event *Event) error {
	if err := buffer.checkRange(enqueueFillBuffer, offset, size); err != nil {
		return err
	}
	if event == nil { // Apple's driver is reported to lose fills that have no event
		var own Event
		defer own.Release()
		event = &own
	}
	f := q.driver.frame()
	defer f.free()
	f.status = int32(pattern)
	return q.enqueue(f, enqueueFillBuffer, event, buffer.handle, field(&f.status), 4, uintptr(offset), uintptr(size))
}

// MapBuffer waits for the queue, and returns size bytes of the buffer at offset
// for reading and writing. They are valid until UnmapBuffer, and no command may
// use that part of the buffer meanwhile. They may be the host's side of a
// transfer to or from another buffer.
func (q *CommandQueue) MapBuffer(buffer *MemObject, offset, size int64) ([]byte, error) {
	if err := q.checkLive(enqueueMapBuffer); err != nil {
		return nil, err
	}
	if err := buffer.checkRange(enqueueMapBuffer, offset, size); err != nil {
		return nil, err
	}
	f := q.driver.frame()
	defer f.free()
	address, err := f.create(enqueueMapBuffer, q.handle, buffer.handle, 1, mapRead|mapWrite, uintptr(offset), uintptr(size), 0, 0, 0)
	if err != nil {
		return nil, err
	}
	// The memory is the driver's, so the collector's rules for uintptr do not apply.
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size), nil
}

// UnmapBuffer enqueues the return of what MapBuffer gave.
func (q *CommandQueue) UnmapBuffer(buffer *MemObject, mapped []byte) error {
	if err := buffer.checkRange(enqueueUnmapMemObject, 0, int64(len(mapped))); err != nil {
		return err
	}
	f := q.driver.frame()
	defer f.free()
	return q.enqueue(f, enqueueUnmapMemObject, nil, buffer.handle, hold(f, &mapped[0]))
}

// enqueue supplies what every clEnqueue… function shares: the queue first, and
// an empty wait list and the event last.
func (q *CommandQueue) enqueue(f *frame, fn function, event *Event, args ...uintptr) error {
	if err := q.checkLive(fn); err != nil {
		return err
	}
	var result uintptr
	if event != nil {
		event.Release()
		result = field(&f.event)
	}
	all := append(append(append(f.args[:0], q.handle), args...), 0, 0, result)
	if err := f.call(fn, all...); err != nil {
		return err
	}
	if event != nil {
		*event = Event{driver: q.driver, handle: f.event}
	}
	return nil
}

// Flush sends the enqueued commands to the device, without waiting for them.
func (q *CommandQueue) Flush() error { return q.control(flush) }

// Finish waits for every enqueued command. Some drivers spin a core meanwhile.
func (q *CommandQueue) Finish() error { return q.control(finish) }

func (q *CommandQueue) control(fn function) error {
	if err := q.checkLive(fn); err != nil {
		return err
	}
	return q.driver.call(fn, q.handle)
}

func (q *CommandQueue) checkLive(fn function) error {
	if q.handle == 0 {
		return refuse(fn, invalidCommandQueue, "the queue was released")
	}
	return nil
}

// Release waits for the enqueued commands, so that the host memory that they
// use may be freed next, and then frees the queue.
func (q *CommandQueue) Release() {
	if q != nil {
		_ = q.Finish() // a lost device has no commands left to wait for
		q.driver.release(releaseCommandQueue, &q.handle)
	}
}
