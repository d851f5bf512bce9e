package desc

import (
	"cmp"
	"errors"
	"slices"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
)

// A flight is a cycle between Submit and Wait, with the host memory that its
// transfers use. Flights are reused.
type flight struct {
	cycle *backend.Cycle
	outline
	up, down pinned // the plan, then any input; the report or the output
	done     cl.Event
	fused    bool // it holds a share of the device's lock
	landed   bool
	timeline timeline
	err      error // the first failure to enqueue
}

// Submit queues a cycle.
func (b *Backend) Submit(c *backend.Cycle) error { return b.lost(b.submit(c)) }

func (b *Backend) submit(c *backend.Cycle) error {
	if err := b.chooseQueue(c.Profile); err != nil {
		return err
	}
	for i := 0; i < len(c.Starts) && b.answers(); i++ {
		if err := b.start(&c.Starts[i]); err != nil {
			return err
		}
	}
	if len(b.spare) == 0 {
		b.spare = append(b.spare, new(flight))
	}
	f := b.spare[len(b.spare)-1]
	b.spare, b.flying = b.spare[:len(b.spare)-1], append(b.flying, f)
	f.cycle, f.landed = c, false

	streamWords := c.Rows() * b.sizes.Stream()
	upWords := cyclePlanWords(c)
	if !b.embeds() {
		upWords += streamWords
	}
	if err := f.up.reserve(b.context, b.queue, 4*upWords); err != nil {
		return err
	}
	f.outline = b.writePlan(f.up.memory, c)
	if !b.embeds() {
		input := recordsAt[float32](f.up.memory, f.planWords, streamWords)
		clear(input)
		copyRows(input, b.sizes.Stream(), c.Input, b.model.Width, f.rows)
	}
	if !b.answers() {
		f.reportWords = streamWords
	}
	if err := f.down.reserve(b.context, b.queue, 4*f.reportWords); err != nil {
		return err
	}
	return b.enqueue(f, b.beginFusion(f))
}

func copyRows(dst []float32, dstPitch int, src []float32, srcPitch, rows int) {
	for row := range rows {
		copy(dst[row*dstPitch:][:dstPitch], src[row*srcPitch:][:srcPitch])
	}
}

// chooseQueue moves to the queue that profiles, or back, once the other is done.
func (b *Backend) chooseQueue(profile bool) error {
	queue := b.plain
	if profile {
		queue = b.profiling
	}
	if queue == b.queue {
		return nil
	}
	err := b.landAll()
	b.queue, b.clock = queue, clock{}
	return err
}

// enqueue puts a flight's commands in the queue: as the fused step, or as coils
// if that has no kernel.
func (b *Backend) enqueue(f *flight, fused step) error {
	q, m := b.queue, &b.buffers
	f.timeline.reset(f.cycle.Profile)
	plan := f.up.memory[:4*f.planWords]
	f.err = q.EnqueueWriteBuffer(m.plan, false, 0, plan, f.timeline.mark(backend.Upload, 0))
	if !b.embeds() {
		input := f.up.memory[len(plan):][:4*f.rows*b.sizes.Stream()]
		f.note(q.EnqueueWriteBuffer(m.residual, false, 0, input, f.timeline.mark(backend.Upload, 0)))
	}
	pageBytes := int64(b.kvBlocks) * b.pageBytes()
	for _, c := range f.cycle.Copies {
		for _, kv := range m.kv {
			from, to := int64(c.From)*pageBytes, int64(c.To)*pageBytes
			f.note(q.EnqueueCopyBuffer(kv, kv, from, to, pageBytes, f.timeline.mark(backend.Upload, 0)))
		}
	}

	if fused.kernel != nil {
		b.launchFused(f, fused)
	} else {
		b.launchCoils(f)
	}

	source := m.report
	if !b.answers() {
		source = m.residual
	}
	f.note(q.EnqueueReadBuffer(source, false, 0, f.down.memory[:4*f.reportWords], &f.done))
	return f.err
}

func (f *flight) note(err error) { f.err = cmp.Or(f.err, err) }

// Flush sends the queued cycles to the device.
func (b *Backend) Flush() error { return b.lost(b.queue.Flush()) }

// Wait blocks until the oldest cycle has run, and fills in its results.
func (b *Backend) Wait(c *backend.Cycle) error {
	if len(b.flying) == 0 || b.flying[0].cycle != c {
		return b.lost(errors.New("a cycle was waited for out of order"))
	}
	f := b.flying[0]
	if err := b.land(0); err != nil {
		return b.lost(err)
	}
	if b.answers() {
		b.readReport(f.down.memory, c, &f.outline)
	} else {
		width := b.model.Width
		c.Output = slices.Grow(c.Output[:0], f.rows*width)[:f.rows*width]
		copyRows(c.Output, width, recordsAt[float32](f.down.memory, 0, f.reportWords), b.sizes.Stream(), f.rows)
	}
	f.cycle = nil
	b.flying, b.spare = slices.Delete(b.flying, 0, 1), append(b.spare, f)
	return nil
}

// land waits until the i-th flight has a valid report. Those before it have landed.
func (b *Backend) land(i int) error {
	f := b.flying[i]
	if f.landed {
		return nil
	}
	if err := f.done.Wait(); err != nil {
		return err
	}
	if f.fused && recordsAt[reportHeader](f.down.memory, 0, 1)[0].stalled != 0 {
		if err := b.replay(b.flying[i:]); err != nil {
			return err
		}
		return b.land(i)
	}
	b.endFusion(f)
	f.landed = true
	return b.readSpans(f)
}

func (b *Backend) landAll() error {
	for i := range b.flying {
		if err := b.land(i); err != nil {
			return err
		}
	}
	return nil
}

func (f *flight) release(queue *cl.CommandQueue) {
	f.done.Release()
	f.timeline.release()
	f.up.release(queue)
	f.down.release(queue)
}
