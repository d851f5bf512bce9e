package pipe

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/model"
)

// instant is a back end that takes no time, which leaves the scheduler's own.
type instant struct {
	backend.Backend
	onWait func()
}

// Its limits are a large GPU's.

func (instant) Info() backend.Info {
	return backend.Info{Limits: backend.Limits{Slots: 64, Pages: 4096, Rows: 16384, Picks: 16384, TopEntries: 50, TableEntries: 1 << 15, Chunk: 512, Depth: 2}}
}
func (instant) Submit(*backend.Cycle) error { return nil }
func (instant) Flush() error                { return nil }
func (instant) Close() error                { return nil }

func (d instant) Wait(c *backend.Cycle) error {
	c.Results = slices.Grow(c.Results, len(c.Picks))[:len(c.Picks)]
	d.onWait()
	return nil
}

func (d instant) start() *Pipe {
	return start(d, describe(d, model.Config{Vocab: toyVocab, Context: 1024}, Config{}), Config{Logger: zap.NewNop()})
}

func TestADecodeCycleAllocatesNothing(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var (
		streams       []*Stream
		waits         int
		before, after runtime.MemStats
		done          = make(chan struct{})
	)
	p := instant{onWait: func() {
		switch waits++; waits {
		case 10:
			runtime.ReadMemStats(&before)
		case 910:
			runtime.ReadMemStats(&after)
			close(done)
		}
		for _, s := range streams { // a reader that keeps up
			if _, err := s.take(); err != nil && waits <= 910 {
				t.Error(err)
			}
		}
	}}.start()
	defer p.Close()
	err := p.fence(t.Context(), func() error {
		s, err := p.Run(t.Context(), Job{Prompt: prompt(0, 8), Samples: 32})
		streams = append(streams, s)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	<-done
	// The count is the whole process's, so it may include a few of the runtime's.
	if count := after.Mallocs - before.Mallocs; count > 20 {
		t.Errorf("900 cycles made %d allocations", count)
	}
}

// BenchmarkCalls reports all that the host spends on some calls that are made at
// once, each on a goroutine of its own, from Run to the last result.
func BenchmarkCalls(b *testing.B) {
	for _, c := range []struct {
		name          string
		calls, length int
		job           Job
	}{
		{"score", 16, 1024, Job{ScoreFrom: 1}},
		{"score", 512, 32, Job{ScoreFrom: 1}},
		{"first token", 1, 128, Job{Samples: 1, MaxTokens: 1}},
	} {
		b.Run(fmt.Sprintf("%s %dx%d", c.name, c.calls, c.length), func(b *testing.B) {
			p := instant{onWait: func() {}}.start()
			defer p.Close()
			jobs := several(c.calls, func(i int) Job {
				c.job.Prompt = prompt(i, c.length)
				return c.job
			})
			call := func(job Job) {
				s, err := p.Run(b.Context(), job)
				for err == nil {
					_, err = s.Next()
				}
			}
			b.ReportAllocs()
			for b.Loop() {
				var others sync.WaitGroup
				for _, job := range jobs[1:] {
					others.Go(func() { call(job) })
				}
				call(jobs[0])
				others.Wait()
			}
			b.ReportMetric(float64(p.Stats().Cycles)/float64(b.N), "cycles/op")
		})
	}
}

// BenchmarkScheduler reports what a decode cycle costs the host, from Run to
// each stream's reader.
func BenchmarkScheduler(b *testing.B) {
	for _, streams := range []int{1, 32} {
		b.Run(fmt.Sprintf("%d streams", streams), func(b *testing.B) {
			p := instant{onWait: func() {}}.start()
			defer p.Close()
			for b.Loop() {
				ended := make(chan error)
				for i := range streams {
					s := mustRun(b, p, generation(i, 8, 1000))
					go func() {
						var err error
						for err == nil {
							_, err = s.Next()
						}
						ended <- err
					}()
				}
				for range streams {
					<-ended
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(p.Stats().Cycles), "ns/cycle")
		})
	}
}
