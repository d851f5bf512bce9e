package desc

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/model"
)

var (
	tinyModel  = model.Config{Vocab: 100, Context: 32, Width: 64, Heads: 1, Blocks: 1, Inner: 64, Epsilon: 1e-5}
	smallModel = model.Config{Vocab: 50257, Context: 1024, Width: 768, Heads: 12, Blocks: 12, Inner: 3072, Epsilon: 1e-5}
)

func random(t testing.TB, config model.Config) *model.Checkpoint {
	t.Helper()
	checkpoint, err := model.Random(config, 1)
	if err != nil {
		t.Fatal(err)
	}
	return checkpoint
}

// openFused returns a back end that fuses, and its warnings.
func openFused(t *testing.T, device Device, m model.Config, options Options) (*Backend, *observer.ObservedLogs) {
	t.Helper()
	core, warnings := observer.New(zap.WarnLevel)
	slots := 32
	if options.testHooks.path != 0 {
		slots = 2 // in a simulator
	}
	b, err := New(device, random(t, m), backend.Config{Slots: slots, Logger: zap.New(core)}, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { b.Close() })
	if b.path != options.testHooks.path && b.vendor == 0 {
		t.Skipf("%s does not fuse", device.Name)
	}
	if method := b.Info().Method; method != "fused" {
		t.Fatalf("cycles run as %s: %v", method, warnings.All())
	}
	return b, warnings
}

// decode samples so many streams from one token each, with three cycles in
// submission. The penalty makes every token depend on the slot's whole history, and
// top-p loops over the logits.
func decode(t *testing.T, b *Backend, streams, steps int) (results []backend.Result) {
	for _, c := range decodeCycles(t, b, streams, steps, false) {
		results = append(results, c.Results...)
	}
	return results
}

func decodeCycles(t *testing.T, b *Backend, streams, steps int, profile bool) []backend.Cycle {
	const depth = 3
	perStream := backend.PagesFor(b.model.Context)
	pages := make([]int32, streams*perStream)
	for i := range pages {
		pages[i] = int32(i)
	}
	cycles := make([]backend.Cycle, steps)
	for step := range steps + depth {
		if done := step - depth; done >= 0 {
			if err := b.Wait(&cycles[done]); err != nil {
				t.Error(err)
				return nil
			}
		}
		if step >= steps {
			continue
		}
		c := &cycles[step]
		c.Profile = profile
		for slot := range streams {
			tokens := []int32{backend.LastPick}
			if step == 0 {
				tokens[0] = int32(7 + slot)
				sampler := &backend.Sampler{Temperature: 1, TopK: 40, TopP: 0.9, Frequency: 2, Seed: uint64(slot)}
				c.Starts = append(c.Starts, backend.Start{Slot: slot, Sampler: sampler, Prompt: tokens})
			}
			c.Runs = append(c.Runs, backend.Run{Slot: slot, Position: step, Tokens: tokens, Pages: pages[slot*perStream:]})
			c.Picks = append(c.Picks, backend.Pick{Row: slot})
		}
		if err := b.Submit(c); err != nil {
			t.Error(err)
			return nil
		}
	}
	return cycles
}

// agree allows for the rounding of f16, in which coils and fused launches differ.
func agree(x, y backend.Result) bool {
	return x.Token == y.Token && math.Abs(float64(x.LogProb-y.LogProb)) < 0.02
}

func sameBits(x, y backend.Result) bool { return x.Token == y.Token && x.LogProb == y.LogProb }

// checkStalls leaves a group out of one launch, so that the others really wait in vain.
func checkStalls(t *testing.T, device Device, m model.Config, options Options, steps, batch int) {
	launches, stalled := 0, -1
	options.testHooks.stalls = func() bool { launches++; return launches == stalled }
	b, warnings := openFused(t, device, m, options)
	maxSpins, fewSpins := b.options.testHooks.maxSpins, int32(256)
	if b.vendor > 0 {
		fewSpins = 4096 // a group with no work in the blocks waits for most of a cycle
	}
	// The batch goes first, so that a stalled single row meets the logits that it left.
	for _, streams := range []int{batch, 1} {
		b.fusion.backoff, b.options.testHooks.maxSpins = 0, maxSpins
		want := decode(t, b, streams, steps)

		stalled, b.options.testHooks.maxSpins = launches+2, fewSpins
		if got := decode(t, b, streams, steps); !slices.EqualFunc(got, want, agree) {
			t.Errorf("%d streams: with a stall the results are\n%v, and without\n%v", streams, got, want)
		}
		if said := warnings.TakeAll(); len(said) != 1 {
			t.Errorf("%d streams: the warnings are %v; want one", streams, said)
		}
	}

	b.fusion.backoff, b.options.testHooks.maxSpins = 1, maxSpins
	before := launches
	decode(t, b, 1, 2)
	if launches != before+1 || warnings.Len() > 0 {
		t.Errorf("after its backoff the back end fused %d cycles of 1, and warned %v", launches-before, warnings.All())
	}
}

func TestAStalledLaunchLosesNoToken(t *testing.T) {
	t.Run("gpu", func(t *testing.T) { checkStalls(t, deviceOfKind(t, "gpu"), smallModel, Options{}, 12, 2) })
	t.Run("prompt_megakernel", func(t *testing.T) {
		checkStalls(t, hopperCard(t), smallModel, Options{Settings: tuning.Settings{"batch_rows": 0}}, 12, 9)
	})
	t.Run("simulated", func(t *testing.T) {
		t.Parallel()
		simulate(t, func(device Device) { checkStalls(t, device, tinyModel, simulatedFusion(), 3, 2) }, sideBySide...)
	})
}

// checkProfile expects a profiled cycle to run as any other: only one that has the device to itself
// leaves its download in the queue.
func checkProfile(t *testing.T, device Device, m model.Config, options Options, streams int) {
	b, _ := openFused(t, device, m, options)
	want := decodeCycles(t, b, streams, 3, false)
	for step, c := range decodeCycles(t, b, streams, 3, true) {
		if !slices.EqualFunc(c.Results, want[step].Results, sameBits) {
			t.Errorf("step %d: with a profile the results are %v, and without %v", step, c.Results, want[step].Results)
		}
		times := make(map[backend.Phase]time.Duration)
		for _, span := range c.Spans {
			times[span.Phase] += span.End.Sub(span.Start)
		}
		if _, downloads := times[backend.Download]; downloads != (step == 0) {
			t.Errorf("step %d has a download: %t", step, downloads)
		}
		for phase := backend.Embed; phase <= backend.Select; phase++ {
			if spent, ok := times[phase]; !ok || spent == 0 && b.vendor > 0 { // only NVIDIA's kernels can read a clock
				t.Errorf("step %d spent no time on %v", step, phase)
			}
		}
	}
}

func TestAProfileLeavesTheQueueAsItIs(t *testing.T) {
	t.Run("gpu", func(t *testing.T) { checkProfile(t, deviceOfKind(t, "gpu"), smallModel, Options{}, 2) })
	t.Run("prompt_megakernel", func(t *testing.T) {
		checkProfile(t, hopperCard(t), smallModel, Options{Settings: tuning.Settings{"batch_rows": 0}}, 9)
	})
	t.Run("simulated", func(t *testing.T) {
		t.Parallel()
		simulate(t, func(device Device) { checkProfile(t, device, tinyModel, simulatedFusion(), 1) }, sideBySide...)
	})
}

func TestFusedCyclesRepeatExactly(t *testing.T) {
	b, warnings := openFused(t, deviceOfKind(t, "gpu"), smallModel, Options{})
	for _, c := range []struct{ streams, rounds int }{{1, 100}, {4, 10}, {32, 10}} {
		want := decode(t, b, c.streams, 1000)
		for round := range c.rounds {
			if got := decode(t, b, c.streams, 1000); !slices.EqualFunc(got, want, sameBits) {
				t.Fatalf("%d streams: round %d differs from the first", c.streams, round)
			}
		}
	}
	if warnings.Len() > 0 {
		t.Error(warnings.All())
	}
}

func TestModelsAndProcessesShareACard(t *testing.T) {
	const secondProcess = "DESC_TEST_SECOND_PROCESS"
	device := deviceOfKind(t, "gpu")
	first, _ := openFused(t, device, smallModel, Options{})
	second, _ := openFused(t, device, smallModel, Options{})
	want := decode(t, first, 1, 32)

	// Each process keeps the card busy until the second has done its rounds.
	rounds, ended := math.MaxInt, make(chan struct{})
	if os.Getenv(secondProcess) != "" {
		rounds = 50
	} else {
		child := exec.CommandContext(t.Context(), os.Args[0], fmt.Sprintf("-test.run=^%s$", t.Name()))
		child.Env = append(os.Environ(), secondProcess+"=1")
		go func() {
			defer close(ended)
			if output, err := child.CombinedOutput(); err != nil {
				t.Errorf("the second process: %v\n%s", err, output)
			}
		}()
		defer func() { <-ended }()
	}
	var models sync.WaitGroup
	for _, b := range []*Backend{first, second} {
		models.Go(func() {
			for round := range rounds {
				if got := decode(t, b, 1, len(want)); !slices.EqualFunc(got, want, agree) {
					t.Errorf("round %d gave\n%v; alone it gave\n%v", round, got, want)
					return
				}
				select {
				case <-ended:
					return
				default:
				}
			}
		})
	}
	models.Wait()
}
