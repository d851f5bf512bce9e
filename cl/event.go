package cl

import (
	"errors"
	"time"
)

const (
	eventCommandExecutionStatus = 0x11D3
	profilingCommandQueued      = 0x1280 // followed by submit, start and end
)

// An Event stands for one enqueued command. The zero Event stands for none, and
// is ready to be passed to an Enqueue method. An Event must be released, and
// must not be copied while it stands for a command.
type Event struct {
	driver *driver
	handle uintptr
}

// Times are the moments in a command's life, on the device's own clock, whose
// zero is arbitrary. The clock may be coarse, so End may equal Start.
type Times struct {
	Queued    time.Duration // the host enqueued it
	Submitted time.Duration // the driver sent it to the device
	Start     time.Duration
	End       time.Duration
}

// Wait flushes the command's queue and returns when the command has finished.
// Some drivers spin a core meanwhile.
func (e *Event) Wait() error {
	if e.handle == 0 {
		return refuse(waitForEvents, invalidEvent, "the event stands for no command")
	}
	f := e.driver.frame()
	defer f.free()
	f.event = e.handle
	err := f.call(waitForEvents, 1, field(&f.event))
	if errors.Is(err, failedEventInWaitList) {
		// That says only that the command failed. Its status says how.
		if f.call(getEventInfo, e.handle, eventCommandExecutionStatus, 4, field(&f.status), 0) == nil && f.status < 0 {
			return check(waitForEvents, Code(f.status))
		}
	}
	return err
}

// Times returns the times of a finished command from a queue that profiles.
func (e *Event) Times() (Times, error) {
	if e.handle == 0 {
		return Times{}, refuse(getEventProfilingInfo, invalidEvent, "the event stands for no command")
	}
	f := e.driver.frame()
	defer f.free()
	var t [4]time.Duration
	for i := range t {
		err := f.call(getEventProfilingInfo, e.handle, profilingCommandQueued+uintptr(i), 8, field(&f.number), 0)
		if err != nil {
			return Times{}, err
		}
		t[i] = time.Duration(f.number)
	}
	return Times{Queued: t[0], Submitted: t[1], Start: t[2], End: t[3]}, nil
}

// Release frees the event, which then stands for no command. The command itself
// still runs.
func (e *Event) Release() {
	if e != nil {
		e.driver.release(releaseEvent, &e.handle)
	}
}
