package cpu

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type jobFunc func(worker, task int)

func (f jobFunc) do(worker, task int) { f(worker, task) }

func (p *pool) allAsleep() bool {
	for i := 1; i < p.size(); i++ {
		if !p.deques[i].asleep.Load() {
			return false
		}
	}
	return true
}

func awaitSleep(t *testing.T, p *pool) {
	t.Helper()
	for start := time.Now(); !p.allAsleep(); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatal("idle workers are still awake")
		}
	}
}

// The counts are plain memory, so the race detector checks that one job ends
// before the next begins, and that a worker does one task at a time.
func TestEveryTaskRunsOnceAndWithinItsJob(t *testing.T) {
	for _, size := range []int{1, 2, 3, 16} {
		p := newPool(size)
		counts, byWorker := make([]int, 50), make([]int, size)
		for round := range 500 {
			tasks := round % len(counts)
			p.run(jobFunc(func(worker, task int) {
				counts[task]++
				byWorker[worker]++
			}), tasks)
			for task, count := range counts {
				if (count == 1) != (task < tasks) || count > 1 {
					t.Fatalf("%d workers ran task %d of %d %d times", size, task, tasks, count)
				}
			}
			clear(counts)
		}
		p.close()
	}
}

func TestIdleWorkersSleepAndAllWakeForWork(t *testing.T) {
	const size = 4
	p := newPool(size)
	defer p.close()
	for range 3 {
		awaitSleep(t, p)
		// No task ends until each worker has one.
		var started atomic.Int32
		together := make(chan struct{})
		p.run(jobFunc(func(int, int) {
			if started.Add(1) == size {
				close(together)
			}
			<-together
		}), size)
	}
}

func TestIdleWorkersSleepUnderAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(3)
		defer p.close()
		if synctest.Wait(); !p.allAsleep() {
			t.Error("idle workers are blocked, but not asleep")
		}
	})
}

func TestAStalledWorkersOtherTasksAreTakenOver(t *testing.T) {
	const tasks = 30
	p := newPool(3)
	defer p.close()
	for _, stalled := range []int{0, 10, 20} { // the first of each deque
		var done atomic.Int32
		restDone := make(chan struct{})
		p.run(jobFunc(func(_, task int) {
			if task == stalled {
				select {
				case <-restDone:
				case <-time.After(time.Minute):
					t.Errorf("tasks are left behind task %d", stalled)
				}
			} else if done.Add(1) == tasks-1 {
				close(restDone)
			}
		}), tasks)
	}
}

func TestThreadCount(t *testing.T) {
	for _, test := range []struct {
		name  string
		asked int
		on    machine
		want  int
	}{
		{"one for each physical core", 0, machine{maxProcs: 16, allowed: 16, cores: 8}, 8},
		{"GOMAXPROCS or a container's limit", 0, machine{maxProcs: 2, allowed: 64, cores: 32}, 2},
		{"a lone hyperthread", 0, machine{maxProcs: 1, allowed: 1, cores: 0}, 1},
		{"fewer on request", 3, machine{maxProcs: 16, allowed: 16, cores: 8}, 3},
		{"hyperthreads on request", 16, machine{maxProcs: 16, allowed: 16, cores: 8}, 16},
		{"no more than GOMAXPROCS", 8, machine{maxProcs: 4, allowed: 16, cores: 8}, 4},
		{"no more than the processors", 8, machine{maxProcs: 8, allowed: 2, cores: 2}, 2},
	} {
		if got := threadCount(test.asked, test.on); got != test.want {
			t.Errorf("%s: %d threads, want %d", test.name, got, test.want)
		}
	}
	if m := thisMachine(); m.cores > m.allowed || m.cores < m.allowed/8 {
		t.Errorf("this machine reads as %+v", m)
	}
}
