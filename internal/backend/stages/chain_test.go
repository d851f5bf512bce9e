package stages

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// A fake is a stage of known latency. Its arithmetic is x → 2x + 1 on a stream of
// width 1, so a result shows whose input it had and that no stage was left out.
type fake struct {
	t       *testing.T
	name    string
	latency time.Duration
	depth   int
	onHost  bool          // it takes its time in Submit
	failAt  int           // the call of Wait that fails, from 1
	users   *atomic.Int32 // stages with a cycle on the device

	queued, deepest, waits, closes int
}

func (f *fake) Info() backend.Info {
	return backend.Info{
		Device: f.name, Name: "Fake " + f.name, WeightBytes: 100, PageBytes: 10,
		Limits: backend.Limits{Slots: 4, Pages: 9, Rows: 8, Picks: 8, TopEntries: 8, Chunk: 2, Depth: f.depth, MicroBatches: 1},
	}
}

func (f *fake) Submit(*backend.Cycle) error {
	if f.queued == 0 && f.users.Add(1) > 1 {
		f.t.Errorf("two stages have a cycle on %s", f.name)
	}
	if f.onHost {
		time.Sleep(f.latency)
	}
	f.queued++
	f.deepest = max(f.deepest, f.queued)
	return nil
}

func (f *fake) Flush() error { return nil }

func (f *fake) Wait(c *backend.Cycle) error {
	start := time.Now()
	if !f.onHost {
		time.Sleep(f.latency)
	}
	if f.waits++; f.waits == f.failAt {
		return fmt.Errorf("%w: unplugged", backend.ErrDeviceLost)
	}
	for row, token := range c.Runs[0].Tokens {
		x := float32(token)
		if c.Input != nil {
			x = c.Input[row]
		}
		if c.Output != nil {
			c.Output[row] = 2*x + 1
		} else {
			c.Results = append(c.Results, backend.Result{Token: int32(2*x + 1)})
		}
	}
	if c.Profile {
		c.Spans = append(c.Spans, backend.Span{Start: start, End: time.Now()})
	}
	if f.queued--; f.queued == 0 {
		f.users.Add(-1)
	}
	return nil
}

func (f *fake) ReadBandwidth() (float64, error) { return 100 / f.latency.Seconds(), nil }

func (f *fake) Close() error {
	f.closes++
	return nil
}

// fakeChain puts stage s on device s mod devices.
func fakeChain(t *testing.T, count, devices int, change func(stage int, f *fake)) (*Chain, []*fake) {
	var (
		stages []Stage
		fakes  []*fake
		users  = make([]atomic.Int32, devices)
	)
	for s := range count {
		d := s % devices
		f := &fake{t: t, name: fmt.Sprintf("device:%d", d), latency: time.Millisecond, depth: 2, users: &users[d]}
		if change != nil {
			change(s, f)
		}
		stages, fakes = append(stages, Stage{f, d, f.onHost}), append(fakes, f)
	}
	c := New(stages, 1)
	t.Cleanup(func() {
		if err := c.Close(); err != nil || slices.ContainsFunc(fakes, func(f *fake) bool { return f.closes != 1 }) {
			t.Errorf("Close: %v, or some stage was not closed once", err)
		}
	})
	return c, fakes
}

func submit(t *testing.T, c *Chain, count int) []*backend.Cycle {
	t.Helper()
	var cycles []*backend.Cycle
	for i := range count {
		tokens := slices.Repeat([]int32{int32(i)}, 1+i%3)
		cycles = append(cycles, &backend.Cycle{Runs: []backend.Run{{Tokens: tokens}}, Profile: true})
		if err := c.Submit(cycles[i]); err != nil {
			t.Fatal(err)
		}
	}
	return cycles
}

// burst runs micro-batches, checks their results, and returns the time that they
// took and the time that each stage was busy by its spans.
func burst(t *testing.T, c *Chain, count int) (took time.Duration, busy []time.Duration) {
	t.Helper()
	began, stages := time.Now(), len(c.workers)
	busy = make([]time.Duration, stages)
	for i, cycle := range submit(t, c, count) {
		if err := c.Wait(cycle); err != nil {
			t.Fatal(err)
		}
		want := int32(i+1)<<stages - 1
		if len(cycle.Results) != cycle.Rows() || slices.ContainsFunc(cycle.Results, func(r backend.Result) bool { return r.Token != want }) {
			t.Errorf("micro-batch %d gave %+v, want %d for each row", i, cycle.Results, want)
		}
		for _, span := range cycle.Spans {
			busy[span.Stage] += span.End.Sub(span.Start)
		}
	}
	return time.Since(began), busy
}

func TestIdleShareIsThatOfAnIdealPipeline(t *testing.T) {
	const stages = 8
	synctest.Test(t, func(t *testing.T) {
		c, _ := fakeChain(t, stages, stages, nil)
		worst := 0.0
		for count := 8; count <= 64; count++ {
			took, busy := burst(t, c, count)
			want := float64(stages-1) / float64(count+stages-1)
			for stage := range stages {
				idle := 1 - busy[stage].Seconds()/took.Seconds()
				if worst = max(worst, math.Abs(idle-want)); math.Abs(idle-want) > 0.02 {
					t.Errorf("%d micro-batches: stage %d is idle for %.3f, want %.3f", count, stage, idle, want)
				}
			}
		}
		t.Logf("largest difference: %.2f points", 100*worst)
	})
}

func TestTheSlowestStageSetsThePace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, fakes := fakeChain(t, 3, 3, func(stage int, f *fake) { f.latency *= []time.Duration{1, 5, 2}[stage] })
		if took, _ := burst(t, c, 10); took != (1+10*5+2)*time.Millisecond {
			t.Errorf("took %v", took)
		}
		if fakes[1].deepest != 2 {
			t.Errorf("the slow stage had %d cycles queued, want its depth of 2", fakes[1].deepest)
		}
		if rate, err := c.ReadBandwidth(); err != nil || math.Abs(rate-300/0.008) > 1e-6 {
			t.Errorf("ReadBandwidth() = %g, %v; want 300 bytes in 8 ms", rate, err)
		}
	})
}

func TestStagesThatComputeInSubmitOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := fakeChain(t, 2, 2, func(_ int, f *fake) { f.onHost = true })
		if took, _ := burst(t, c, 2); took != 3*time.Millisecond {
			t.Errorf("two micro-batches took %v, want 3 ms", took)
		}
	})
}

func TestStagesThatShareADeviceTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := fakeChain(t, 8, 2, nil)
		// Each device has 4 × 32 ms of work; one device alone would take twice that.
		if took, _ := burst(t, c, 32); took < 128*time.Millisecond || took > 140*time.Millisecond {
			t.Errorf("took %v", took)
		}
		if info := c.Info(); info.MicroBatches != 2 || info.Device != "device:0,device:1" || info.WeightBytes != 800 || info.PageBytes != 80 {
			t.Errorf("%+v", info)
		}
	})
}

func TestAFailureNamesItsDeviceAndWaitsForNoOther(t *testing.T) {
	for failing := range 3 {
		synctest.Test(t, func(t *testing.T) {
			c, _ := fakeChain(t, 4, 4, func(stage int, f *fake) {
				if stage == failing {
					f.failAt = 2
				} else if stage > failing {
					f.latency = time.Hour
				}
			})
			began, cycles := time.Now(), submit(t, c, 6)
			errWait := c.Wait(cycles[0])
			_, errRead := c.ReadBandwidth()
			for _, err := range []error{errWait, errRead, c.Flush(), c.Submit(&backend.Cycle{Runs: cycles[0].Runs})} {
				if !errors.Is(err, backend.ErrDeviceLost) || !strings.Contains(err.Error(), fmt.Sprintf("device:%d (Fake", failing)) {
					t.Errorf("stage %d failed: %v", failing, err)
				}
			}
			if took := time.Since(began); took > time.Second {
				t.Errorf("the failure took %v to show", took)
			}
		})
	}
}

func TestAFailureOnASharedDeviceLeavesNothingHanging(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := fakeChain(t, 4, 1, func(stage int, f *fake) {
			if stage == 2 {
				f.failAt = 1
			}
		})
		if err := c.Wait(submit(t, c, 6)[0]); !errors.Is(err, backend.ErrDeviceLost) {
			t.Errorf("Wait: %v", err)
		}
	})
}
