package desc

import (
	"math"
	"slices"
	"testing"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/conformance"
	"github.com/gptpipe/gptpipe/model"
)

func TestConformanceWithPageTablesOnTheDevice(t *testing.T) {
	for _, kind := range []string{"cpu", "gpu"} {
		t.Run(kind, func(t *testing.T) {
			conformance.Run(t, opener(t, deviceOfKind(t, kind), Options{testHooks: testHooks{inlinePages: 1}}), conformance.Options{
				Models: []string{"odd"}, Precisions: []model.Precision{model.F16},
			})
		})
	}
}

// samplingRow returns a cycle of one row that samples, from a sequence with the given pages.
func samplingRow(slot, position int, token int32, pages ...int32) *backend.Cycle {
	run := backend.Run{Slot: slot, Position: position, Tokens: []int32{token}, Pages: pages}
	if token == backend.LastPick {
		run.Kept = backend.PagesFor(position)
	}
	return &backend.Cycle{Runs: []backend.Run{run}, Picks: []backend.Pick{{}}}
}

func starting(c *backend.Cycle, sampler backend.Sampler, prompt ...int32) *backend.Cycle {
	c.Starts = []backend.Start{{Slot: c.Runs[0].Slot, Sampler: &sampler, Prompt: prompt}}
	return c
}

// runTogether submits all the cycles, and returns how many had been waited for by
// then, and their results.
func runTogether(t *testing.T, b *Backend, cycles ...*backend.Cycle) (awaited int, results []backend.Result) {
	t.Helper()
	for _, c := range cycles {
		if err := b.Submit(c); err != nil {
			t.Fatal(err)
		}
	}
	for _, s := range b.inFlight {
		if s.complete {
			awaited++
		}
	}
	for _, c := range cycles {
		if err := b.Wait(c); err != nil {
			t.Fatal(err)
		}
		results = append(results, c.Results...)
	}
	return awaited, results
}

// twoStarts is a stream, and behind it the start of another with a penalty and a
// bias. The first must choose 3, and the second 9 for its bias and then 7 for its penalty.
func twoStarts(secondSlot int) []*backend.Cycle {
	sampler := backend.Sampler{Frequency: 1000, Allowed: []int32{7, 9}, Bias: []backend.Bias{{Token: 9, Value: 100}}}
	return []*backend.Cycle{
		starting(samplingRow(0, 0, 5, 0), backend.Sampler{Presence: 1, Bias: []backend.Bias{{Token: 3, Value: 100}}}, 5),
		starting(samplingRow(secondSlot, 0, 7, 1), sampler, 7),
		samplingRow(secondSlot, 1, backend.LastPick, 1),
	}
}

func tokensOf(results []backend.Result) (tokens []int32) {
	for _, r := range results {
		tokens = append(tokens, r.Token)
	}
	return tokens
}

func openTiny(t *testing.T, m model.Config, options Options) *Backend {
	t.Helper()
	b, err := New(deviceOfKind(t, "cpu"), random(t, m), backend.Config{Slots: 2, Logger: zap.NewNop()}, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { b.Close() })
	return b
}

func TestAStartWaitsOnlyForItsOwnSlot(t *testing.T) {
	b := openTiny(t, tinyModel, Options{})
	for slot, want := range []int{1, 0} {
		if awaited, results := runTogether(t, b, twoStarts(slot)...); awaited != want || !slices.Equal(tokensOf(results), []int32{3, 9, 7}) {
			t.Errorf("a start in slot %d waited for %d cycles, want %d; the results are %v", slot, awaited, want, results)
		}
	}
}

func TestAStartIsReplayedBehindAStalledLaunch(t *testing.T) {
	check := func(t *testing.T, device Device, options Options) {
		launches := 0
		options.testHooks.maxSpins, options.testHooks.stalls = 256, func() bool { launches++; return launches == 1 }
		options.testHooks.unchecked = true // the check would take the stall
		b, _ := openFused(t, device, tinyModel, options)
		cycles := twoStarts(1)
		if awaited, results := runTogether(t, b, cycles...); awaited != 0 || !slices.Equal(tokensOf(results), []int32{3, 9, 7}) {
			t.Errorf("%d cycles were waited for, and the results are %v", awaited, results)
		}
		for i, c := range cycles {
			if launches != 3 || c.Method != backend.Coils || c.Stalled != (i == 0) {
				t.Errorf("after %d fused launches, cycle %d has method %d and Stalled %v", launches, i, c.Method, c.Stalled)
			}
		}
		b.fusion.backoff, b.options.testHooks.maxSpins = 0, math.MaxInt32
		if runTogether(t, b, cycles[0]); cycles[0].Method != backend.Fused || cycles[0].Stalled {
			t.Errorf("with no stall the cycle is %+v", cycles[0])
		}
	}
	t.Run("gpu", func(t *testing.T) { check(t, deviceOfKind(t, "gpu"), Options{}) })
	t.Run("simulated", func(t *testing.T) {
		t.Parallel()
		simulate(t, func(device Device) { check(t, device, simulatedFusion()) }, sideBySide...)
	})
}

func TestADecodeCycleSendsNoMoreAtALaterPosition(t *testing.T) {
	m := tinyModel
	m.Context = 1 << 14
	b := openTiny(t, m, Options{})
	pages := make([]int32, backend.PagesFor(m.Context)) // all are page 0, which is filled first
	runTogether(t, b, &backend.Cycle{Runs: []backend.Run{{Tokens: make([]int32, backend.PageSize), Pages: pages}}})
	mostWords := func(position int) (most int) {
		runTogether(t, b, starting(samplingRow(0, position, 1, pages...), backend.Sampler{}), samplingRow(0, position+1, backend.LastPick, pages...))
		for step := range backend.PageSize {
			runTogether(t, b, samplingRow(0, position+2+step, backend.LastPick, pages...))
			s := b.spare[len(b.spare)-1]
			most = max(most, s.planWords+s.updates.words)
		}
		return most
	}
	if early, late := mostWords(100), mostWords(16000); late > early {
		t.Errorf("a cycle sends %d words at position 100, and %d at 16,000", early, late)
	}
}
