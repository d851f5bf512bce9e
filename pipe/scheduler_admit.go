package pipe

// This file is admission. It gives slots and KV pages to tasks, first come first
// served, and takes them back. A sequence reserves all its pages when it starts, so
// none is ever pre-empted. Callers hold Pipe.mu, except where a function takes it.

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/kv"
)

// enqueue queues a task, and starts it at once if there is room. So only a task
// that really has to wait can be refused.
func (p *Pipe) enqueue(t *task) error {
	t.id, t.queuedAt = p.arrivals.Add(1), time.Now()
	if t.rows == 0 {
		p.end(t, io.EOF)
		return nil
	}
	t.queued = p.queue.PushBack(t)
	p.countWaiting(t, +1)
	if p.queue.Len() == 1 {
		p.admit()
	}
	if limit := p.config.MaxWaiting; limit > 0 && p.limited > limit {
		p.dequeue(t)
		return fmt.Errorf("%w: the line of waiting calls is at its limit of %d; try again later", ErrBusy, limit)
	}
	return nil
}

func (p *Pipe) countWaiting(t *task, change int) {
	p.waiting += change
	if !t.Continues {
		p.limited += change
	}
}

func (p *Pipe) dequeue(t *task) {
	p.queue.Remove(t.queued)
	t.queued = nil
	if t.started == 0 {
		p.countWaiting(t, -1)
	}
}

// admit starts sequences from the front of the queue until one does not fit.
// Nothing overtakes that one, so a large job cannot starve.
func (p *Pipe) admit() {
	for p.queue.Len() > 0 {
		t := p.queue.Front().Value.(*task)
		if skipped := t.started > 0 && t.skip[t.started]; !skipped && !p.startSequence(t) {
			return
		}
		t.started++
		if t.started == t.sequences() {
			p.dequeue(t)
			p.endIfComplete(t)
		}
	}
}

// startSequence gives a task's next sequence a slot and every page that it can
// come to need, so that a running sequence never waits for memory.
func (p *Pipe) startSequence(t *task) bool {
	if t.Samples > 0 && len(p.freeSlots) == 0 {
		return false
	}
	parent := t.started == 0
	table, ok := p.reserve(t, parent)
	if !ok {
		return false
	}
	s := &sequence{
		task: t, sample: t.started, slot: backend.NoSlot, table: table, sampler: t.sampler,
		tokens:  append(make([]int32, 0, t.positions+1), t.Prompt...),
		planned: len(t.Prompt) - 1, end: t.positions,
	}
	s.sampler.Seed += uint64(s.sample)
	if parent {
		s.planned = table.Indexed()
		if t.Samples == 0 || t.skip[0] {
			s.promptOnly, s.end = true, t.rows
		}
		t.startedAt = time.Now()
		p.countWaiting(t, -1)
		p.totals.PromptTokens += int64(len(t.Prompt))
	}
	if t.Samples > 0 {
		s.slot, p.freeSlots = p.freeSlots[len(p.freeSlots)-1], p.freeSlots[:len(p.freeSlots)-1]
	}
	p.running = append(p.running, s)
	t.live++
	t.holders++
	p.wakeScheduler()
	return true
}

// reserve returns the page table of a task's parent, which may start with a cached
// prefix, or of a fork, which shares the parent's full prompt pages.
func (p *Pipe) reserve(t *task, parent bool) (kv.Table, bool) {
	length := len(t.Prompt)
	if !parent {
		return p.kvPool.Fork(&t.shared, (length-1)/backend.PageSize, t.positions)
	}
	table, ok := p.kvPool.Reserve(t.Prompt[:t.reusable], t.positions)
	if ok && t.Samples > 1 {
		t.shared, _ = p.kvPool.Fork(&table, backend.PagesFor(length), length) // takes no new page
	}
	return table, ok
}

// finish ends a sequence. Its slot and pages are held until reclaim finds that
// no cycle in flight uses them.
func (p *Pipe) finish(s *sequence) {
	s.finished = true
	s.task.live--
	// Positions computed past the end follow a token that was never accepted.
	p.kvPool.Publish(&s.table, s.tokens[:min(s.computed, s.task.cacheable)])
	p.endIfComplete(s.task)
}

func (p *Pipe) endIfComplete(t *task) {
	if t.live == 0 && t.started == t.sequences() {
		p.end(t, io.EOF)
	}
}

// end ends a task and tells its reader why. Only the first call counts.
func (p *Pipe) end(t *task, reason error) {
	if t.ended {
		return
	}
	t.ended = true
	if t.queued != nil {
		p.dequeue(t)
	}
	for i := 0; t.live > 0; i++ {
		if s := p.running[i]; s.task == t && !s.finished {
			p.finish(s)
		}
	}
	p.releaseShared(t)
	if t.unwatch != nil {
		t.unwatch()
	}
	t.stream.end(reason)
	p.recordJob(t, reason)
}

func (p *Pipe) releaseShared(t *task) {
	if t.ended && t.holders == 0 {
		p.kvPool.Release(&t.shared)
	}
}

// reclaim frees what finished sequences hold, and admits tasks that now fit.
func (p *Pipe) reclaim() {
	p.running = slices.DeleteFunc(p.running, func(s *sequence) bool {
		if !s.finished || s.inFlight > 0 {
			return false
		}
		p.kvPool.Release(&s.table)
		if s.slot != backend.NoSlot {
			p.freeSlots = append(p.freeSlots, s.slot)
		}
		s.task.holders--
		p.releaseShared(s.task)
		return true
	})
	p.admit()
}

// cancel ends a task from outside the scheduler. It takes Pipe.mu.
func (p *Pipe) cancel(t *task, reason error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !t.ended {
		p.end(t, reason)
		p.reclaim()
	}
}

// stop ends one sample from outside the scheduler. It takes Pipe.mu.
func (p *Pipe) stop(t *task, sample int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.ended || sample < 0 || sample >= t.Samples {
		return
	}
	if sample >= t.started {
		if t.skip == nil {
			t.skip = make(map[int]bool)
		}
		t.skip[sample] = true
	}
	for _, s := range p.running {
		switch {
		case s.task != t || s.sample != sample || s.finished:
		case sample == 0 && s.computed < t.rows:
			s.promptOnly, s.end = true, t.rows // scores and forks still need the prompt
		default:
			p.finish(s)
		}
	}
	p.reclaim()
}
