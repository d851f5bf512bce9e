package cpu

import (
	"errors"
	"io/fs"
	"slices"
	"testing"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/model"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var precisions = []model.Precision{model.F32, model.F16, model.Int8, model.Int4}

// small has an MLP that is deeper than one matmul.
var small = model.Config{Vocab: 301, Context: 128, Width: 72, Heads: 3, Blocks: 2, Inner: 1094, Epsilon: 1e-5}

// grouped has more queries for a KV head than a tile holds, and a window that ends in
// another split than it starts in.
var grouped = model.Config{
	Vocab: 53, Context: 2300, Width: 24, Heads: 18, KVHeads: 2, HeadWidth: 6, Blocks: 2, Inner: 50, Epsilon: 1e-5,
	RMSNorm: true, QKNorm: true, GatedMLP: true, ParallelResidual: true,
	Rotary: model.Rotary{Width: 4, Base: 10000}, Window: model.Window{Size: splitPositions + 10},
}

func randomCheckpoint(t testing.TB, m model.Config) *model.Checkpoint {
	t.Helper()
	checkpoint, err := model.Random(m, 1)
	if err != nil {
		t.Fatal(err)
	}
	return checkpoint
}

func openRandom(t testing.TB, m model.Config, p model.Precision, threads int) *Backend {
	t.Helper()
	return openRandomOn(t, simd.Best, m, p, threads)
}

func openRandomOn(t testing.TB, isa simd.ISA, m model.Config, p model.Precision, threads int) *Backend {
	t.Helper()
	config := backend.Config{Weights: p, Slots: 16, Logger: zap.NewNop()}
	b, err := open(randomCheckpoint(t, m), config, kernelsOf(t, isa), threads, false)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { b.Close() })
	return b
}

// runOf returns n rows of a slot that has a context's worth of pages to itself.
func runOf(m model.Config, slot, position, n int) backend.Run {
	run := backend.Run{Slot: slot, Position: position}
	for i := range n {
		run.Tokens = append(run.Tokens, int32((position+i)*37%m.Vocab))
	}
	for page := range backend.PagesFor(position + n) {
		run.Pages = append(run.Pages, int32(slot*backend.PagesFor(m.Context)+page))
	}
	return run
}

func runCycle(t testing.TB, b *Backend, c *backend.Cycle) {
	if err := errors.Join(b.Submit(c), b.Wait(c)); err != nil {
		t.Fatal(err)
	}
}

// prefill computes a slot's first positions.
func prefill(t testing.TB, b *Backend, slot, positions int) {
	for from := 0; from < positions; from += cycleRows {
		runCycle(t, b, &backend.Cycle{Runs: []backend.Run{runOf(b.config, slot, from, min(cycleRows, positions-from))}})
	}
}

func TestResultsDependOnNeitherBatchNorThreads(t *testing.T) {
	const length = 110
	score := func(b *Backend, from, chunk int) (logProbs []float32) {
		for position := from; position < from+length; position += chunk {
			c := &backend.Cycle{Runs: []backend.Run{runOf(b.config, 0, position, chunk)}}
			for row := range chunk {
				c.Picks = append(c.Picks, backend.Pick{Want: backend.WantScore, Row: row, Target: int32((position + row) % b.config.Vocab)})
			}
			runCycle(t, b, c)
			for _, result := range c.Results {
				logProbs = append(logProbs, result.LogProb)
			}
		}
		return logProbs
	}
	check := func(m model.Config, p model.Precision, from int) {
		alone := openRandom(t, m, p, 1)
		prefill(t, alone, 0, from)
		want := score(alone, from, 1)
		// Three threads share one block of 55 rows. Four share 110 rows, which are two blocks without AMX.
		for threads, chunks := range map[int][]int{3: {1, 2, 11, length / 2, length}, 4: {length}} {
			b := openRandom(t, m, p, threads)
			prefill(t, b, 0, from)
			for _, chunk := range chunks {
				if got := score(b, from, chunk); !slices.Equal(got, want) {
					t.Errorf("%v, %d threads, %d rows at a time from position %d:\n got %v\nwant %v", p, threads, chunk, from, got, want)
				}
			}
		}
	}
	for _, p := range precisions {
		check(small, p, 0)
		check(grouped, p, 0)
	}
	if !testing.Short() { // rows enter the third split, and their windows leave the first
		check(grouped, model.F16, 2*splitPositions-45)
	}
}

func TestADecodingRowHasATaskForEachSplitThatItSees(t *testing.T) {
	b := openRandom(t, grouped, model.F16, 2)
	for position, want := range map[int]int{splitPositions - 1: 1, splitPositions: 2, 2 * splitPositions: 3, 2*splitPositions + 9: 2} {
		runCycle(t, b, &backend.Cycle{Runs: []backend.Run{runOf(grouped, 0, position, 1)}, Picks: []backend.Pick{{Want: backend.WantScore}}})
		if got := len(b.attention.shares); got != want {
			t.Errorf("position %d: %d tasks for each KV head, want %d", position, got, want)
		}
	}
}

func TestValuesBeyondHalfPrecisionAreKeptOrShow(t *testing.T) {
	const huge = 1e5
	for name, test := range map[string]struct {
		plant  func(*block)
		finite bool
	}{
		"in the MLP's hidden layer": {func(b *block) { b.up.bias[0] = huge }, true},
		"in the residual stream":    {func(b *block) { b.down.bias[0] = huge }, true},
		"in a value":                {func(b *block) { b.qkv.bias[2*small.Width] = huge }, false},
		// An infinite key would give this row a score of −Inf, as if it were masked.
		"in a key": {func(b *block) { b.qkv.bias[0], b.qkv.bias[small.Width] = 10, -huge }, false},
	} {
		for _, p := range precisions {
			b := openRandom(t, small, p, 1)
			prefill(t, b, 0, 3)
			test.plant(&b.weights.blocks[0])
			c := &backend.Cycle{Runs: []backend.Run{runOf(small, 0, 3, 1)}, Picks: []backend.Pick{{Want: backend.WantScore}}}
			runCycle(t, b, c)
			if got := c.Results[0]; got.Finite() != (test.finite || p == model.F32) {
				t.Errorf("%s, at %v: got %+v", name, p, got)
			}
		}
	}
}

func TestADecodeStepDoesNotAllocate(t *testing.T) {
	allocations := func(p model.Precision) float64 {
		b, c := openRandom(t, small, p, 2), new(backend.Cycle)
		for slot, sampler := range []backend.Sampler{
			{},
			{Temperature: 0.8, TopK: 40, Repetition: 1.2},
			{Temperature: 1, TopP: 0.9, MinP: 0.01, Bias: []backend.Bias{{Token: 3, Value: 1}}},
		} {
			c.Starts = append(c.Starts, backend.Start{Slot: slot, Sampler: &sampler, Prompt: []int32{0}})
			c.Runs = append(c.Runs, runOf(small, slot, 0, 1))
			c.Runs[slot].Pages = runOf(small, slot, 0, small.Context).Pages
			c.Picks = append(c.Picks, backend.Pick{Row: slot})
		}
		runCycle(t, b, c)
		c.Starts = nil
		// AllocsPerRun rounds down, so it is given many steps as one run.
		return testing.AllocsPerRun(1, func() {
			for range 50 {
				for i := range c.Runs {
					c.Runs[i].Position++
					c.Runs[i].Tokens[0] = backend.LastPick
				}
				runCycle(t, b, c)
			}
		})
	}
	for _, p := range precisions {
		// The count is the whole process's, and now and then the runtime allocates for itself.
		if least := min(allocations(p), allocations(p), allocations(p)); least != 0 {
			t.Errorf("%v: %v allocations in 50 steps", p, least)
		}
	}
}

func TestAFailedLoadReportsItsCause(t *testing.T) {
	checkpoint := randomCheckpoint(t, small)
	checkpoint.Close()
	if _, err := New(checkpoint, backend.Config{Slots: 1, Logger: zap.NewNop()}, Options{}); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("got %v, want %v", err, fs.ErrClosed)
	}
}

func TestAClosedBackendRefusesWork(t *testing.T) {
	b := openRandom(t, small, model.F16, 2)
	if err := errors.Join(b.Close(), b.Close()); err != nil {
		t.Fatal(err)
	}
	c := &backend.Cycle{Runs: []backend.Run{runOf(small, 0, 0, 1)}}
	_, readErr := b.ReadBandwidth()
	for _, err := range []error{b.Submit(c), b.Flush(), b.Wait(c), readErr} {
		if !errors.Is(err, backend.ErrDeviceLost) {
			t.Errorf("got %v, want %v", err, backend.ErrDeviceLost)
		}
	}
}
