package desc

import (
	"cmp"
	"errors"
	"slices"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
)

// A submission is a cycle between Submit and Wait, with the host memory that its
// transfers use. Submissions are reused.
type submission struct {
	cycle *backend.Cycle
	planSummary
	upload   []byte // the plan, then any input; it lies in up or in inline
	inline   []byte
	up, down pinned // down has the report or the output
	updates  slotUpdates
	// With readsLater, the last command is a launch, and the report is still in ownReport. See reportFor.
	readsLater bool
	ownReport  *cl.MemObject
	fused      bool // it holds a share of the device's lock
	complete   bool
	timeline   timeline
	err        error // the first failure to enqueue
}

// Submit queues a cycle.
func (b *Backend) Submit(c *backend.Cycle) error { return b.lost(b.submit(c)) }

func (b *Backend) submit(c *backend.Cycle) error {
	if err := b.chooseQueue(c.Profile); err != nil {
		return err
	}
	if err := b.awaitSlots(c); err != nil {
		return err
	}
	if len(b.spare) == 0 {
		b.spare = append(b.spare, new(submission))
	}
	s := b.spare[len(b.spare)-1]
	b.spare, b.inFlight = b.spare[:len(b.spare)-1], append(b.inFlight, s)
	s.cycle, s.complete, c.Stalled = c, false, false
	b.submitted++
	if err := b.updateSlots(s); err != nil {
		return err
	}

	streamWords := c.Rows() * b.sizes.width
	upWords := b.cyclePlanWords(c)
	if !b.embeds() {
		upWords += streamWords
	}
	if err := b.reserveUpload(s, 4*upWords); err != nil {
		return err
	}
	s.planSummary = b.writePlan(s.upload, c)
	if !b.embeds() {
		input := recordsAt[float32](s.upload, s.planWords, streamWords)
		clear(input)
		copyRows(input, b.sizes.width, c.Input, b.model.Width, s.rows)
	}
	if !b.hasLMHead() {
		s.reportWords = streamWords
	}
	if err := s.down.reserve(b.context, b.queue, 4*s.reportWords); err != nil {
		return err
	}
	return b.enqueue(s, b.beginFusion(s))
}

// reserveUpload finds room for what a cycle uploads. NVIDIA's driver gives pinned memory to a copy engine, which leaves the
// compute units idle for up to 7 µs between two launches. A little ordinary memory it copies into the queue itself.
func (b *Backend) reserveUpload(s *submission, bytes int) error {
	const mostInlineBytes = 64 << 10
	// Pinning takes a millisecond. So it is done on a submission's first use, even if that needs none.
	err := s.up.reserve(b.context, b.queue, bytes)
	s.upload = s.up.memory
	if b.vendor > 0 && len(b.inFlight) > 1 && bytes <= mostInlineBytes {
		s.inline = slices.Grow(s.inline[:0], bytes)[:bytes]
		s.upload = s.inline
	}
	return err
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
	err := b.awaitAll()
	b.queue, b.clock = queue, clock{}
	return err
}

// idleQueue returns the queue that is not in use.
func (b *Backend) idleQueue() *cl.CommandQueue {
	if b.queue == b.plain {
		return b.profiling
	}
	return b.plain
}

// enqueue puts a submission's commands in the queue: as a launch of the megakernel,
// or as coils if that is nil.
func (b *Backend) enqueue(s *submission, megakernel *kernel) error {
	q, m := b.queue, &b.buffers
	s.timeline.reset(s.cycle.Profile)
	plan := s.upload[:4*s.planWords]
	s.err = q.EnqueueWriteBuffer(m.plan, false, 0, plan, s.timeline.mark(backend.Upload, 0))
	if !b.embeds() {
		input := s.upload[len(plan):][:4*s.rows*b.sizes.width]
		s.note(q.EnqueueWriteBuffer(m.residual, false, 0, input, s.timeline.mark(backend.Upload, 0)))
	}
	b.enqueueUpdates(s)
	pageBytes := int64(b.kvBlocks) * b.pageBytes()
	for _, c := range s.cycle.Copies {
		for _, kv := range m.kv {
			from, to := int64(c.From)*pageBytes, int64(c.To)*pageBytes
			s.note(q.EnqueueCopyBuffer(kv, kv, from, to, pageBytes, s.timeline.mark(backend.Upload, 0)))
		}
	}

	s.cycle.Method = backend.Coils
	if megakernel != nil {
		s.cycle.Method = backend.Fused
	}
	if report := b.reportFor(s, megakernel); megakernel != nil && megakernel == s.decode {
		s.note(megakernel.set("own_report", report))
		b.launchFused(s, megakernel, wholeCycle)
	} else {
		for _, k := range []*kernel{s.prompt, b.kernels.selectPicks} {
			if k != nil {
				s.note(k.set("own_report", report))
			}
		}
		b.launchCoils(s)
	}
	if s.readsLater {
		return s.err
	}

	source := m.report
	if !b.hasLMHead() {
		source = m.residual
	}
	s.note(q.EnqueueReadBuffer(source, false, 0, s.down.memory[:4*s.reportWords], s.timeline.markLast(backend.Download, 0)))
	return s.err
}

// reportFor returns the buffer to which select writes, and a megakernel its timestamps. A download between
// two launches leaves an H200 idle for 10 µs. So when further cycles are in flight, and those two write all of a
// small report, that goes to a buffer of its own, which is read on the other queue while the next cycle runs.
func (b *Backend) reportFor(s *submission, megakernel *kernel) *cl.MemObject {
	const ownReportBytes = 32 << 10
	picks := len(s.cycle.Picks) // after the prompt megakernel, select is launched only if there are any
	selects := megakernel == s.decode || picks > 0 && s.picks[selectedPicks] == picks
	s.readsLater = megakernel != nil && selects && len(b.inFlight) > 1 && 4*s.reportWords <= ownReportBytes
	if !s.readsLater {
		return b.buffers.report
	}
	if s.ownReport == nil && s.err == nil {
		if s.ownReport, s.err = b.context.CreateBuffer(cl.MemReadWrite, ownReportBytes); s.err == nil {
			s.err = b.queue.EnqueueFillBuffer(s.ownReport, 0, 0, ownReportBytes, nil)
		}
	}
	return s.ownReport
}

func (s *submission) note(err error) { s.err = cmp.Or(s.err, err) }

// Flush sends the queued cycles to the device.
func (b *Backend) Flush() error { return b.lost(b.queue.Flush()) }

// Wait blocks until the oldest cycle has run, and fills in its results.
func (b *Backend) Wait(c *backend.Cycle) error {
	if len(b.inFlight) == 0 || b.inFlight[0].cycle != c {
		return b.lost(errors.New("a cycle was waited for out of order"))
	}
	s := b.inFlight[0]
	if b.hasLMHead() {
		clearResults(c)
	}
	if err := b.await(0); err != nil {
		return b.lost(err)
	}
	if b.hasLMHead() {
		b.readReport(s.down.memory, c, &s.planSummary)
	} else {
		width := b.model.Width
		c.Output = slices.Grow(c.Output[:0], s.rows*width)[:s.rows*width]
		copyRows(c.Output, width, recordsAt[float32](s.down.memory, 0, s.reportWords), b.sizes.width, s.rows)
	}
	s.cycle = nil
	b.inFlight, b.spare = slices.Delete(b.inFlight, 0, 1), append(b.spare, s)
	return nil
}

// await waits until the i-th submission has a valid report. Those before it are complete.
func (b *Backend) await(i int) error {
	s := b.inFlight[i]
	if s.complete {
		return nil
	}
	if err := s.timeline.last().Wait(); err != nil {
		return err
	}
	if s.readsLater {
		if err := b.idleQueue().EnqueueReadBuffer(s.ownReport, true, 0, s.down.memory[:4*s.reportWords], nil); err != nil {
			return err
		}
	}
	if s.fused && recordsAt[reportHeader](s.down.memory, 0, 1)[0].stalled != 0 {
		s.cycle.Stalled = true
		if err := b.replay(b.inFlight[i:]); err != nil {
			return err
		}
		return b.await(i)
	}
	b.endFusion(s)
	s.complete = true
	return b.readSpans(s)
}

func (b *Backend) awaitAll() error {
	for i := range b.inFlight {
		if err := b.await(i); err != nil {
			return err
		}
	}
	return nil
}

func (s *submission) release(queue *cl.CommandQueue) {
	s.ownReport.Release()
	s.timeline.release()
	s.up.release(queue)
	s.down.release(queue)
	s.updates.release(queue)
}
