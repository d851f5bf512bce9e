package pipe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// onFake runs a test on a virtual clock, and then checks that nothing is held.
func onFake(t *testing.T, limits backend.Limits, config Config, test func(*testing.T, *Pipe, *fake)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		device := newFake(t, limits, 1024)
		p := device.start(config)
		defer p.Close()
		test(t, p, device)
		time.Sleep(time.Hour)
		checkIdle(t, p)
	})
}

// together starts jobs while the scheduler is held at a fence.
func together(t *testing.T, p *Pipe, jobs ...Job) []*Stream {
	t.Helper()
	var streams []*Stream
	err := p.fence(t.Context(), func() error {
		for _, job := range jobs {
			s, err := p.Run(context.Background(), job)
			if err != nil {
				return err
			}
			streams = append(streams, s)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return streams
}

func rowsOf(device *fake) []int {
	_, cycles := device.history()
	rows := make([]int, len(cycles))
	for i := range cycles {
		rows[i] = cycles[i].Rows()
	}
	return rows
}

func totalRows(device *fake) (total int) {
	for _, rows := range rowsOf(device) {
		total += rows
	}
	return total
}

func TestKnobsChangeTheCallsAndNoToken(t *testing.T) {
	// S submits, F flushes, W waits. The job has nine cycles.
	for _, c := range []struct {
		depth, flush int
		calls        string
	}{
		{1, 0, "SW SW SW SW SW SW SW SW SW"},
		{1, 1, "SFW SFW SFW SFW SFW SFW SFW SFW SFW"},
		{1, 4, "SW SW SW SFW SW SW SW SFW SW"},
		{2, 0, "S SW SW SW SW SW SW SW SW W"},
		{2, 1, "SF SFW SFW SFW SFW SFW SFW SFW SFW W"},
		{2, 4, "S SW SW SFW SW SW SW SFW SW W"},
		{8, 0, "SSSSSSS SW SW WWWWWWW"},
		{8, 1, "SFSFSFSFSFSFSF SFW SFW WWWWWWW"},
		{8, 4, "SSSSFSSS SFW SW WWWWWWW"},
		{0, 0, "S SW SW SW SW SW SW SW SW W"}, // the device's own depth
	} {
		t.Run(fmt.Sprintf("depth %d flush %d", c.depth, c.flush), func(t *testing.T) {
			onFake(t, roomyLimits(), Config{QueueDepth: c.depth, FlushEvery: c.flush}, func(t *testing.T, p *Pipe, device *fake) {
				job := generation(0, 5, 9)
				expect(t, mustRun(t, p, job), job)
				if calls, _ := device.history(); calls != strings.ReplaceAll(c.calls, " ", "") {
					t.Errorf("calls %s, want %s", calls, c.calls)
				}
			})
		})
	}
}

func TestQueueingAheadStopsAtTheContext(t *testing.T) {
	for length, tokens := range map[int]int{1020: 5, 1023: 2, 1024: 1} {
		onFake(t, roomyLimits(), Config{QueueDepth: 8}, func(t *testing.T, p *Pipe, _ *fake) {
			out, err := drain(mustRun(t, p, generation(0, length, 100)))
			if err != nil || len(out.Tokens) != tokens || out.Tokens[tokens-1].Finish != FinishLength {
				t.Errorf("a prompt of %d gave %+v, %v; want %d tokens", length, out.Tokens, err, tokens)
			}
		})
	}
}

func TestTokensPastAStopAreNeitherDeliveredNorCached(t *testing.T) {
	onFake(t, roomyLimits(), Config{QueueDepth: 8}, func(t *testing.T, p *Pipe, device *fake) {
		job := generation(0, 30, 20)
		text := job.Prompt
		for _, token := range oracle(job, 1024).Tokens {
			text = append(text, token.ID)
		}
		job.EndTokens = text[30:31]
		expect(t, mustRun(t, p, job), job)
		time.Sleep(time.Second)
		if rows := rowsOf(device); len(rows) != 8 {
			t.Fatalf("cycles of %v rows; the test needs the second page filled past the stop", rows)
		}
		job.Prompt = text
		expect(t, mustRun(t, p, job), job)
		if s := p.Stats(); s.ReusedTokens != 16 {
			t.Errorf("reused %d tokens, want only the prompt's full page", s.ReusedTokens)
		}
	})
}

func TestPrefixReuse(t *testing.T) {
	first := generation(0, 100, 30)
	reply := slices.Clone(first.Prompt)
	for _, token := range oracle(first, 1024).Tokens {
		reply = append(reply, token.ID)
	}
	with := func(change func(*Job)) Job {
		job := first
		job.Prompt = slices.Clone(first.Prompt)
		change(&job)
		return job
	}
	for _, c := range []struct {
		name   string
		config Config
		second Job
		reused int64
	}{
		{"same prompt", Config{}, first, 96},
		{"switched off", Config{NoPrefixReuse: true}, first, 0},
		{"prompt and its sample", Config{}, with(func(j *Job) { j.Prompt = reply }), 128},
		{"the last token is computed", Config{}, with(func(j *Job) { j.Prompt = j.Prompt[:96] }), 80},
		{"differs in the third page", Config{}, with(func(j *Job) { j.Prompt[40] ^= 1 }), 32},
		{"differs in the first page only", Config{}, with(func(j *Job) { j.Prompt[0] ^= 1 }), 0},
		{"scored rows are computed", Config{}, with(func(j *Job) { j.ScoreFrom = 48 }), 32},
		{"a mean needs every row", Config{}, with(func(j *Job) { j.Pooling = PoolMean }), 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			onFake(t, roomyLimits(), c.config, func(t *testing.T, p *Pipe, device *fake) {
				expect(t, mustRun(t, p, first), first)
				cycles := len(rowsOf(device))
				expect(t, mustRun(t, p, c.second), c.second)
				computed := rowsOf(device)[cycles]
				if s := p.Stats(); s.ReusedTokens != c.reused || computed != len(c.second.Prompt)-int(c.reused) {
					t.Errorf("reused %d tokens and computed %d; want %d reused", s.ReusedTokens, computed, c.reused)
				}
			})
		})
	}
}

func TestPromptsThatArriveTogetherShareTheirPrefix(t *testing.T) {
	for name, c := range map[string]struct {
		job    Job
		shared int // rows that only the first job computes
	}{
		"generating":              {Job{Samples: 1, MaxTokens: 1, Sampling: Sampling{Seed: new(uint64(1))}}, 192},
		"scoring after a context": {Job{ScoreFrom: 200}, 192},
		"scoring every token":     {Job{ScoreFrom: 1, Top: 5}, 192},
		"scoring and generating":  {Job{ScoreFrom: 1, Samples: 1, MaxTokens: 1, Sampling: Sampling{Seed: new(uint64(1))}}, 192},
		"embedding the last":      {Job{Pooling: PoolLast}, 192},
		"embedding the mean":      {Job{Pooling: PoolMean}, 0},
	} {
		// The prefix takes several cycles, fills one exactly, or leaves room for all.
		for _, rows := range []int{100, 204, 1000} {
			t.Run(fmt.Sprint(name, " in cycles of ", rows), func(t *testing.T) {
				limits := roomyLimits()
				limits.Rows, limits.Picks, limits.TopEntries, limits.Depth = rows, rows, 5*rows, 1+rows%3
				onFake(t, limits, Config{}, func(t *testing.T, p *Pipe, device *fake) {
					jobs := slices.Repeat([]Job{c.job}, 4)
					for i := range jobs {
						jobs[i].Prompt = append(prompt(0, 200), prompt(i+1, 5)...)
					}
					streams := together(t, p, jobs...)
					for i, s := range streams {
						expect(t, s, jobs[i])
					}
					got, want := totalRows(device), 4*streams[0].task.rows-3*c.shared
					if s := p.Stats(); got != want || s.ReusedTokens != int64(3*c.shared) {
						t.Errorf("computed %d rows, want %d; %+v", got, want, s)
					}
				})
			})
		}
	}
}

func TestScoresAreBorrowedFromAJobThatIsCancelled(t *testing.T) {
	onFake(t, roomyLimits(), Config{}, func(t *testing.T, p *Pipe, device *fake) {
		job := Job{Prompt: prompt(0, 100), ScoreFrom: 1}
		streams := together(t, p, job, job)
		synctest.Wait()
		streams[0].Close()
		if expect(t, streams[1], job); totalRows(device) != 99+3 {
			t.Errorf("cycles of %v rows", rowsOf(device))
		}
	})
}

func TestScoringACorpusFillsNoCache(t *testing.T) {
	onFake(t, roomyLimits(), Config{}, func(t *testing.T, p *Pipe, _ *fake) {
		for _, job := range []Job{
			{Prompt: prompt(0, 100), ScoreFrom: 1},
			{Prompt: prompt(1, 100), ScoreFrom: 50, Continues: true},
			{Prompt: prompt(2, 100), Pooling: PoolLast},
		} {
			expect(t, mustRun(t, p, job), job)
		}
		if s := p.Stats(); s.PagesCached != 0 {
			t.Errorf("%d pages are cached", s.PagesCached)
		}
		expect(t, mustRun(t, p, Job{Prompt: prompt(3, 100), ScoreFrom: 50}), Job{Prompt: prompt(3, 100), ScoreFrom: 50})
		if s := p.Stats(); s.PagesCached != 3 {
			t.Errorf("%d pages are cached, want the three of the unscored context", s.PagesCached)
		}
	})
}

func TestSamplesShareOnePrefill(t *testing.T) {
	onFake(t, roomyLimits(), Config{NoPrefixReuse: true}, func(t *testing.T, p *Pipe, device *fake) {
		job := generation(0, 100, 4)
		job.Samples = 20 // more than there are slots
		expect(t, mustRun(t, p, job), job)
		if total, want := totalRows(device), 99+20*4; total != want {
			t.Errorf("computed %d rows, want %d", total, want)
		}
	})
}

func TestPromptsFillACycleUnlessAStreamWouldStall(t *testing.T) {
	onFake(t, roomyLimits(), Config{QueueDepth: 1}, func(t *testing.T, p *Pipe, device *fake) {
		stream, long := generation(0, 200, 4), generation(1, 400, 1)
		streams := together(t, p, stream, long)
		expect(t, streams[0], stream)
		expect(t, streams[1], long)
		if rows, want := rowsOf(device), []int{256, 17, 17, 17, 256, 40}; !slices.Equal(rows, want) {
			t.Errorf("cycles of %v rows, want %v", rows, want)
		}
	})
}

func TestShortTextsFillACycleWithoutSlots(t *testing.T) {
	onFake(t, roomyLimits(), Config{}, func(t *testing.T, p *Pipe, device *fake) {
		var jobs []Job
		for i := range 32 {
			jobs = append(jobs, Job{Prompt: prompt(i, 9), ScoreFrom: 1}, Job{Prompt: prompt(i, 8), Pooling: PoolMean})
		}
		for i, s := range together(t, p, jobs...) {
			expect(t, s, jobs[i])
		}
		if rows, want := rowsOf(device), []int{256, 256}; !slices.Equal(rows, want) {
			t.Errorf("cycles of %v rows, want %v", rows, want)
		}
	})
}

func TestMicroBatchesAreOfEqualSize(t *testing.T) {
	limits := roomyLimits()
	limits.MicroBatches, limits.Depth = 2, 8
	onFake(t, limits, Config{}, func(t *testing.T, p *Pipe, device *fake) {
		job := generation(0, 4, 20)
		for _, s := range together(t, p, job, job, job, job, job, job) {
			expect(t, s, job)
		}
		if rows := rowsOf(device)[4:30]; !slices.Equal(rows, slices.Repeat([]int{3}, len(rows))) {
			t.Errorf("cycles of %v rows, want 3 each", rows)
		}
	})
}

func TestAStoppedSampleYieldsAndComputesNoMore(t *testing.T) {
	onFake(t, roomyLimits(), Config{}, func(t *testing.T, p *Pipe, _ *fake) {
		job := generation(0, 5, 50)
		job.Samples = 10
		s := mustRun(t, p, job)
		time.Sleep(5 * cycleLength / 2)
		for _, sample := range []int{-1, 0, 3, 9, 10} { // 9 has not started
			s.Stop(sample)
		}
		out, err := drain(s)
		stopped := func(token Token) bool { return token.Sample%3 == 0 && token.Sample != 6 }
		checkStart(t, out.Tokens, slices.DeleteFunc(oracle(job, 1024).Tokens, stopped), true)
		if got := p.Stats().GeneratedTokens; err != nil || got != 7*50+3 {
			t.Errorf("generated %d tokens, %v", got, err)
		}
	})
}

func TestEndingAJobDoesNotWaitForTheDevice(t *testing.T) {
	for want, end := range map[error]func(*Pipe, context.CancelFunc){
		context.Canceled: func(_ *Pipe, cancel context.CancelFunc) { cancel() },
		ErrClosed:        func(p *Pipe, _ context.CancelFunc) { go p.Close() },
	} {
		onFake(t, roomyLimits(), Config{}, func(t *testing.T, p *Pipe, _ *fake) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			s, _ := p.Run(ctx, generation(0, 5, 0))
			synctest.Wait()
			began := time.Now()
			end(p, cancel)
			if _, err := s.Next(); !errors.Is(err, want) || time.Since(began) > 0 {
				t.Errorf("got %v after %v, want %v at once", err, time.Since(began), want)
			}
		})
	}
}

func TestAContextCancelsAllItsJobsAndNoOther(t *testing.T) {
	onFake(t, roomyLimits(), Config{}, func(t *testing.T, p *Pipe, _ *fake) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		contexts := []context.Context{ctx, t.Context(), context.WithoutCancel(ctx)}
		job := generation(0, 5, 20)
		var streams []*Stream
		for i := range 12 {
			s, _ := p.Run(contexts[i%3], job)
			streams = append(streams, s)
		}
		cancel()
		for i, s := range streams {
			if i%3 > 0 {
				expect(t, s, job)
			} else if _, err := drain(s); !errors.Is(err, context.Canceled) {
				t.Errorf("job %d ended with %v", i, err)
			}
		}
		if s := p.Stats(); s.GeneratedTokens != 8*20 {
			t.Errorf("%+v", s)
		}
	})
}

func TestStatsCountCyclesByMethod(t *testing.T) {
	onFake(t, roomyLimits(), Config{}, func(t *testing.T, p *Pipe, _ *fake) {
		job := generation(0, 5, 10)
		expect(t, mustRun(t, p, job), job)
		if s := p.Stats(); s.Cycles != 10 || s.FusedCycles != 8 || s.CoilCycles != 2 || s.Stalls != 1 {
			t.Errorf("%+v", s)
		}
	})
}

func TestALostDeviceFailsAllThatFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		device := newFake(t, roomyLimits(), 1024)
		device.failAt = 6
		p := device.start(Config{QueueDepth: 1})
		out, err := drain(mustRun(t, p, generation(0, 5, 0)))
		_, errRun := p.Run(t.Context(), generation(0, 5, 0))
		_, errRead := p.ReadBandwidth(t.Context())
		for _, err := range []error{err, errRun, errRead, p.Stats().Err} {
			if !errors.Is(err, ErrDeviceLost) || len(out.Tokens) != 2 {
				t.Errorf("%d tokens, then %v", len(out.Tokens), err)
			}
		}
		if err := errors.Join(p.Close(), p.Close()); err != nil || !errors.Is(p.Stats().Err, ErrClosed) {
			t.Errorf("Close: %v, then %v", err, p.Stats().Err)
		}
	})
}
