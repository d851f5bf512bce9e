package desc

import (
	"time"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
)

// These mark the launch of a megakernel, whose phases are told apart by its timestamps.
const (
	wholeCycle   = backend.Download + 1 + iota // a decode megakernel's
	promptPhases                               // the prompt megakernel's
)

// A timeline has the events of a submission: one for each command if it is profiled, and otherwise only the last's.
type timeline struct {
	on    bool
	begun time.Time // just before the first command was enqueued
	marks []*mark
	used  int
}

type mark struct {
	event cl.Event
	phase backend.Phase
	block int
}

func (t *timeline) reset(on bool) {
	t.on, t.used = on, 0
	if on {
		t.begun = time.Now()
	}
}

// mark returns the event for the next command, or nil if there is no profile.
func (t *timeline) mark(phase backend.Phase, block int) *cl.Event {
	if !t.on {
		return nil
	}
	return t.markLast(phase, block)
}

// markLast returns the event for a command that may be the last, which needs one in any case.
func (t *timeline) markLast(phase backend.Phase, block int) *cl.Event {
	if t.used == len(t.marks) {
		t.marks = append(t.marks, new(mark))
	}
	m := t.marks[t.used]
	t.used++
	m.phase, m.block = phase, block
	return &m.event
}

// last returns the event of the submission's last command.
func (t *timeline) last() *cl.Event { return &t.marks[t.used-1].event }

func (t *timeline) release() {
	for _, m := range t.marks {
		m.event.Release()
	}
}

// A clock turns the device's time into the host's.
type clock struct{ zero time.Time }

// align corrects the offset between the two clocks, by the least that makes a cycle's times possible:
// nothing was queued before the host began, or ended after the host saw it.
func (c *clock) align(earliest, latest time.Time) {
	if c.zero.After(latest) {
		c.zero = latest
	}
	if c.zero.IsZero() || c.zero.Before(earliest) {
		c.zero = earliest
	}
}

func (c *clock) span(phase backend.Phase, block int, t cl.Times) backend.Span {
	return backend.Span{
		Phase: phase, Block: block,
		Queued: c.zero.Add(t.Queued), Submitted: c.zero.Add(t.Submitted), Start: c.zero.Add(t.Start), End: c.zero.Add(t.End),
	}
}

// readSpans fills in the spans of a submission that has run.
func (b *Backend) readSpans(s *submission) error {
	c := s.cycle
	c.Spans = c.Spans[:0]
	if !s.timeline.on {
		return nil
	}
	last, err := b.timesOf(s.timeline.last())
	if err != nil {
		return err
	}
	for i, m := range s.timeline.marks[:s.timeline.used] {
		times, err := b.timesOf(&m.event)
		if err != nil {
			return err
		}
		if i == 0 {
			b.clock.align(s.timeline.begun.Add(-times.Queued), time.Now().Add(-last.End))
		}
		span := b.clock.span(m.phase, m.block, times)
		switch m.phase {
		case wholeCycle:
			c.Spans = splitFused(c.Spans, span, recordsAt[uint32](s.down.memory, s.timestamps, b.decodePhases()+1), b.decodePhase)
		case promptPhases:
			c.Spans = splitFused(c.Spans, span, recordsAt[uint32](s.down.memory, s.timestamps, s.phases+1), b.promptPhase)
		default:
			c.Spans = append(c.Spans, span)
		}
	}
	putInOrder(c.Spans)
	return nil
}

// putInOrder makes each span start after the one before it, as the commands of a queue do. Mesa's rusticl
// 22.3 has no clock, and gives every command the same times.
func putInOrder(spans []backend.Span) {
	for i := 1; i < len(spans); i++ {
		span := &spans[i]
		if end := spans[i-1].End; span.Start.Before(end) {
			span.Start = end
		}
		if span.End.Before(span.Start) {
			span.End = span.Start
		}
	}
}

const coilPhases = int(backend.Down - backend.QKV + 1)

// decodePhases returns the number of a decode megakernel's phases, from embed to select.
func (d *design) decodePhases() int { return 1 + coilPhases*d.model.Blocks + 2 }

// decodePhase says which phase of which block is the n-th of those.
func (d *design) decodePhase(n int) (backend.Phase, int) {
	switch n {
	case 0:
		return backend.Embed, 0
	case d.decodePhases() - 2:
		return backend.Logit, 0
	case d.decodePhases() - 1:
		return backend.Select, 0
	}
	return backend.QKV + backend.Phase((n-1)%coilPhases), (n - 1) / coilPhases
}

// timestampCount bounds the clock readings of a megakernel: one before each phase, and one at the end.
func (d *design) timestampCount() int {
	return max(d.decodePhases(), len(d.steps)*d.model.Blocks+1) + 1
}

// splitFused appends the phases of a fused launch, whose timestamps are stretched over its time.
// Different groups take them, so one may be a little earlier than the one before it.
func splitFused(spans []backend.Span, launch backend.Span, timestamps []uint32, phaseOf func(int) (backend.Phase, int)) []backend.Span {
	last := len(timestamps) - 1
	tick := float64(launch.End.Sub(launch.Start)) / float64(max(timestamps[last]-timestamps[0], 1))
	span := launch
	for i := range last {
		span.Phase, span.Block = phaseOf(i)
		span.End = launch.Start.Add(time.Duration(float64(int32(timestamps[i+1]-timestamps[0])) * tick))
		spans = append(spans, span)
		span = backend.Span{Start: span.End}
	}
	return spans
}
