package pipe

// These tests count cycles: on the fake device each takes cycleLength.

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// serverLimits are the CPU back end's, with the default slots and pages.
func serverLimits() backend.Limits {
	return backend.Limits{
		Slots: 64, Pages: 64 * 64, Rows: 512, Picks: 1024, TopEntries: 1 << 20, TableEntries: 1 << 20,
		Chunk: 48, Depth: 2, MicroBatches: 1,
	}
}

func several(count int, job func(i int) Job) []Job {
	jobs := make([]Job, count)
	for i := range jobs {
		jobs[i] = job(i)
	}
	return jobs
}

func withSamples(job Job, samples int) Job {
	job.Samples = samples
	return job
}

// readAll holds each stream to the oracle, as it comes.
func readAll(t *testing.T, streams []*Stream, jobs []Job) (wait func()) {
	done := make(chan struct{}, len(streams))
	for i, s := range streams {
		go func() {
			expect(t, s, jobs[i])
			done <- struct{}{}
		}()
	}
	return func() {
		for range streams {
			<-done
		}
	}
}

func TestAShortCallGetsGoingWhateverIsAhead(t *testing.T) {
	echo := func(i int) Job {
		job := generation(i, 1024, 1)
		job.ScoreFrom = 1
		return job
	}
	tight := roomyLimits()
	tight.Pages = 65
	for name, c := range map[string]struct {
		limits backend.Limits
		ahead  []Job
	}{
		"2,048 samples":                {serverLimits(), []Job{withSamples(generation(1, 1, 32), 2048)}},
		"32 scored prompts of 1,024":   {serverLimits(), several(32, echo)},
		"long streams in every slot":   {roomyLimits(), several(20, func(i int) Job { return generation(i, 4, 200) })},
		"a text that fills the memory": {tight, several(3, func(i int) Job { return generation(i, 1010, 15) })},
		"more texts than may run":      {serverLimits(), several(70, func(i int) Job { return Job{Prompt: prompt(i, 300), ScoreFrom: 1} })},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, c.limits, Config{}, func(t *testing.T, p *Pipe, _ *fake) {
				streams := together(t, p, c.ahead...)
				time.Sleep(3 * cycleLength / 2)
				for _, short := range []Job{generation(99, 2, 4), {Prompt: prompt(99, 5), ScoreFrom: 1}} {
					before := p.Stats().Cycles
					expect(t, mustRun(t, p, short), short)
					// Beside its own, there are the cycles in flight when it comes, while a
					// victim leaves, and when it ends.
					took, most := p.Stats().Cycles-before, int64(max(short.MaxTokens, 1)+3*c.limits.Depth)
					if t.Logf("%d cycles", took); took > most {
						t.Errorf("it took %d cycles, want at most %d", took, most)
					}
				}
				expect(t, streams[0], c.ahead[0])
				for _, s := range streams {
					s.Close()
				}
			})
		})
	}
}

func TestACallWithNoLimitGetsItsFirstTokenAheadOfLongPrompts(t *testing.T) {
	onFake(t, roomyLimits(), Config{}, func(t *testing.T, p *Pipe, _ *fake) {
		streams := together(t, p, append(several(4, func(i int) Job { return generation(i, 300, 1) }), generation(9, 5, 0))...)
		began := time.Now()
		if _, err := streams[4].Next(); err != nil || time.Since(began) != cycleLength {
			t.Errorf("it took %v: %v", time.Since(began), err)
		}
		streams[4].Close()
	})
}

func TestCallsComeToHoldEqualSharesOfTheSlots(t *testing.T) {
	onFake(t, roomyLimits(), Config{}, func(t *testing.T, p *Pipe, _ *fake) {
		first := mustRun(t, p, withSamples(generation(0, 2, 20), 1000))
		time.Sleep(5 * cycleLength)
		second := mustRun(t, p, withSamples(generation(1, 2, 90), 1000))
		time.Sleep(40 * cycleLength)
		p.mu.Lock()
		a, b := len(first.task.running), len(second.task.running)
		p.mu.Unlock()
		if a != 4 || b != 4 {
			t.Errorf("they hold %d and %d of 8 slots", a, b)
		}
		first.Close()
		second.Close()
	})
}

func TestALargeCallFinishesAmongEndlessShortOnes(t *testing.T) {
	limits := roomyLimits()
	limits.Slots, limits.Pages, limits.Rows, limits.Chunk = 2, 65, 4, 2
	onFake(t, limits, Config{}, func(t *testing.T, p *Pipe, _ *fake) {
		defer flood(t, p, 6)()
		job := withSamples(generation(0, 300, 20), 3)
		expect(t, mustRun(t, p, job), job)
	})
}

func TestDecodeRowsCannotCrowdOutAPrompt(t *testing.T) {
	limits := roomyLimits()
	limits.Rows = limits.Slots
	onFake(t, limits, Config{}, func(t *testing.T, p *Pipe, _ *fake) {
		streams := mustRun(t, p, withSamples(generation(0, 1, 0), 8))
		defer streams.Close()
		time.Sleep(10 * cycleLength)
		job := Job{Prompt: prompt(1, 5), ScoreFrom: 1}
		if expect(t, mustRun(t, p, job), job); p.Stats().Cycles > 20 {
			t.Errorf("%+v", p.Stats())
		}
	})
}

func TestSequencesTakePagesAsTheyGrow(t *testing.T) {
	limits := serverLimits()
	limits.Pages = 227 // 64 MiB of distilgpt2's: three and a half contexts
	onFake(t, limits, Config{}, func(t *testing.T, p *Pipe, _ *fake) {
		streams := together(t, p, several(24, func(i int) Job { return generation(i, 20, 0) })...)
		time.Sleep(100 * cycleLength)
		if s := p.Stats(); s.Running != 24 || s.Preemptions != 0 || s.GeneratedTokens < 24*90 {
			t.Errorf("%+v", s)
		}
		for _, s := range streams {
			s.Close()
		}
	})
}

func TestCachedPagesGoBeforeASequenceIsPreempted(t *testing.T) {
	limits := roomyLimits()
	limits.Pages = 65
	for _, noReuse := range []bool{false, true} {
		onFake(t, limits, Config{NoPrefixReuse: noReuse}, func(t *testing.T, p *Pipe, device *fake) {
			cached := generation(9, 1000, 1)
			expect(t, mustRun(t, p, cached), cached)
			jobs := several(2, func(i int) Job { return generation(i, 400, 200) })
			wait := readAll(t, together(t, p, jobs...), jobs)
			time.Sleep(100 * cycleLength)
			if s := p.Stats(); s.Running != 2 || s.PagesUsed < 60 || s.Preemptions != 0 {
				t.Errorf("while both fit: %+v", s)
			}
			wait()
			// The later one gives up 32 pages, of which the other comes to need 5 or 6.
			again, most := totalRows(device)-1000-2*599, 7*backend.PageSize
			if noReuse {
				most = 33 * backend.PageSize
			}
			if s := p.Stats(); s.Preemptions != 1 || again <= 0 || again > most || s.ReusedTokens != 0 {
				t.Errorf("%d rows were computed again, want up to %d; %+v", again, most, s)
			}
		})
	}
}

func TestOnlyAJobThatMustWaitIsRefused(t *testing.T) {
	onFake(t, roomyLimits(), Config{MaxWaiting: 2}, func(t *testing.T, p *Pipe, _ *fake) {
		job, text := generation(0, 5, 5), Job{Prompt: prompt(0, 5), ScoreFrom: 1}
		streams := together(t, p, slices.Repeat([]Job{job}, 8+2)...)
		if _, err := p.Run(t.Context(), job); !errors.Is(err, ErrBusy) {
			t.Errorf("the third job to wait: %v", err)
		}
		job.Continues = true
		streams = append(streams, mustRun(t, p, job))
		expect(t, mustRun(t, p, text), text) // it needs no slot
		for _, s := range streams {
			expect(t, s, job)
		}
	})
}

func TestSamplesThatHaveNotStartedCountAsWaiting(t *testing.T) {
	onFake(t, serverLimits(), Config{MaxWaiting: 4}, func(t *testing.T, p *Pipe, _ *fake) {
		for _, s := range together(t, p, slices.Repeat([]Job{withSamples(generation(0, 2, 2), 2)}, 10)...) {
			if _, err := drain(s); err != nil || p.Stats().Waiting != 0 {
				t.Errorf("samples that have room: %v, %+v", err, p.Stats())
			}
		}
		accepted := 0
		for i := range 30 {
			s, err := p.Run(t.Context(), withSamples(generation(i, 2, 32), 2048))
			if err == nil {
				accepted++
				defer s.Close()
			} else if !errors.Is(err, ErrBusy) {
				t.Error(err)
			}
			time.Sleep(time.Duration(i%2) * cycleLength)
		}
		if s := p.Stats(); accepted != 4 || s.Waiting != 4 {
			t.Errorf("%d of 30 calls were accepted; %+v", accepted, s)
		}
	})
}

func TestAReaderThatStopsHoldsBoundedMemoryAndDelaysNobody(t *testing.T) {
	const vocab = 50257
	limits := roomyLimits()
	limits.Slots, limits.Pages, limits.TopEntries = 1, 65, vocab
	for name, job := range map[string]Job{
		"generating": generation(0, 990, 12),
		"scoring":    {Prompt: prompt(0, 1000), ScoreFrom: 988},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				device := newFake(t, limits, 1024)
				device.vocab, job.Top = vocab, vocab
				p := device.start(Config{})
				defer p.Close()
				unread := mustRun(t, p, job)
				time.Sleep(time.Minute)

				other := generation(1, 900, 100) // it needs the slot and the pages
				began := time.Now()
				if expect(t, mustRun(t, p, other), other); time.Since(began) != (4+99)*cycleLength {
					t.Errorf("another call took %v, want no more cycles than alone", time.Since(began))
				}

				held, err := unread.Next()
				const each = 8 * vocab
				count := len(held.Tokens) + len(held.Scores)
				if t.Logf("%d bytes", count*each); err != nil || count*each > mostUnreadBytes+limits.Depth*each {
					t.Errorf("%d results of %d bytes were held: %v", count, each, err)
				}
				got := Output{Scores: slices.Clone(held.Scores), Tokens: slices.Clone(held.Tokens)}
				rest, _ := drain(unread)
				want := oracle(job, 1024)
				checkStart(t, append(got.Scores, rest.Scores...), want.Scores, true)
				checkStart(t, append(got.Tokens, rest.Tokens...), want.Tokens, true)
				checkIdle(t, p)
			})
		})
	}
}
