package cpu

import (
	"sync"
	"sync/atomic"
)

// A job is one phase, cut into tasks that may run in any order and at once.
type job interface {
	do(worker, task int)
}

// A pool runs the tasks of one job at a time. The goroutine that calls run is
// worker 0.
//
// It balances by work stealing. Each worker is dealt consecutive tasks, so that it
// streams through memory, and then steals from the back of the others' deques. A
// job is over when its tasks are done, without a barrier for all workers: one that
// the system has descheduled delays nobody unless it holds a task.
//
// Phases are tens of microseconds apart, which is less than a sleeping thread
// takes to wake. So a worker spins for a while, and then sleeps.
type pool struct {
	deques  []deque
	job     job // read only by a worker that holds a task
	closing atomic.Bool
	stopped sync.WaitGroup

	_          [2 * cacheLine]byte
	unfinished atomic.Int64
	_          [2 * cacheLine]byte
}

// A deque is one worker's tasks, and the means to wake it.
type deque struct {
	tasks  atomic.Uint64 // the first in the high half, the end in the low
	asleep atomic.Bool
	wake   chan struct{}
	_      [2 * cacheLine]byte // processors fetch lines in pairs
}

func newPool(size int) *pool {
	p := &pool{deques: make([]deque, size)}
	for i := range p.deques {
		p.deques[i].wake = make(chan struct{}, 1)
	}
	for worker := 1; worker < size; worker++ {
		p.stopped.Go(func() { p.serve(worker) })
	}
	return p
}

func (p *pool) size() int { return len(p.deques) }

// run returns when every task is done.
func (p *pool) run(j job, tasks int) {
	workers := min(p.size(), tasks)
	if workers <= 1 {
		for task := range tasks {
			j.do(0, task)
		}
		return
	}
	p.job = j
	p.unfinished.Store(int64(tasks))
	for worker := range workers {
		s := &p.deques[worker]
		first, end := uint64(worker)*uint64(tasks)/uint64(workers), uint64(worker+1)*uint64(tasks)/uint64(workers)
		s.tasks.Store(first<<32 | end)
		s.wakeUp()
	}
	p.work(0)
	p.deques[0].await(func() bool { return p.unfinished.Load() == 0 })
}

func (p *pool) close() {
	p.closing.Store(true)
	for i := range p.deques {
		p.deques[i].wakeUp()
	}
	p.stopped.Wait()
}

func (p *pool) serve(worker int) {
	own := &p.deques[worker]
	for !p.closing.Load() {
		own.await(func() bool { return own.pending() || p.closing.Load() })
		p.work(worker)
	}
}

// work does the worker's own tasks, and then steals those that others have not begun.
func (p *pool) work(worker int) {
	own, done := &p.deques[worker], 0
	for task, ok := own.take(front); ok; task, ok = own.take(front) {
		p.job.do(worker, task)
		done++
	}
	if p.finish(done) {
		return
	}
	// Tasks in its own deque mean that the next job has begun.
	for i := 1; i < p.size() && !own.pending(); {
		task, ok := p.deques[(worker+i)%p.size()].take(back)
		if !ok {
			i++
			continue
		}
		p.job.do(worker, task)
		if p.finish(1) {
			return
		}
	}
}

// finish counts tasks as done, and reports whether they were the job's last.
func (p *pool) finish(tasks int) bool {
	if tasks == 0 || p.unfinished.Add(-int64(tasks)) != 0 {
		return false
	}
	p.deques[0].wakeUp()
	return true
}

type side bool

const (
	front side = true
	back  side = false
)

func (s *deque) pending() bool {
	tasks := s.tasks.Load()
	return uint32(tasks>>32) != uint32(tasks)
}

func (s *deque) take(from side) (task int, ok bool) {
	for {
		tasks := s.tasks.Load()
		first, end := uint32(tasks>>32), uint32(tasks)
		switch {
		case first == end:
			return 0, false
		case from == front && s.tasks.CompareAndSwap(tasks, tasks+1<<32):
			return int(first), true
		case from == back && s.tasks.CompareAndSwap(tasks, tasks-1):
			return int(end - 1), true
		}
	}
}

// await returns once ready is true. Whoever makes it so then calls wakeUp.
func (s *deque) await(ready func() bool) {
	for !spin(ready) {
		s.asleep.Store(true)
		if ready() && s.asleep.CompareAndSwap(true, false) {
			return
		}
		<-s.wake
	}
}

func (s *deque) wakeUp() {
	if s.asleep.Load() && s.asleep.CompareAndSwap(true, false) {
		s.wake <- struct{}{}
	}
}
