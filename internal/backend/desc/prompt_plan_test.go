package desc

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/model"
)

// hopperPlanner returns a back end for an H200 that can write plans, and has no driver.
func hopperPlanner(t testing.TB) *Backend {
	t.Helper()
	device := Device{Kind: "gpu", MemoryBytes: 16 << 30, cl: &cl.Device{ComputeCapability: 90, ComputeUnits: 132, MaxAllocSize: 4 << 30}}
	m := model.Config{Vocab: 1000, Context: 1024, Width: 768, Heads: 12, Inner: 3072, Blocks: 2}
	b := &Backend{design: newDesign(device, m, backend.Config{Weights: model.F16, Slots: 8}, Options{})}
	var err error
	if b.settings, err = (tuning.Settings{}).Complete(b.spaceKey()); err != nil {
		t.Fatal(err)
	}
	c := coil{decodeAttention: &kernel{program: &program{group: 256}}}
	for i, layer := range arch.BlockLayers() {
		*c.matmuls()[i] = (&binder{Backend: b}).matmul(layer, "", "", arguments{})
	}
	b.kernels = boundKernels{coils: []coil{c}, prompt: new(kernel), mixed: new(kernel)}
	return b
}

// That build has no decode attention, so a row in no tile would silently get none.
func TestThePromptOnlyBuildGetsOnlyCyclesThatFlashAttentionCovers(t *testing.T) {
	b, r := hopperPlanner(t), rand.New(rand.NewPCG(1, 1))
	planned := make(map[*kernel]int)
	for range 500 {
		var c backend.Cycle
		for range 1 + r.IntN(6) {
			c.Runs = append(c.Runs, backend.Run{
				Slot: backend.NoSlot, Position: r.IntN(500), Tokens: make([]int32, 1+r.IntN(300)>>r.IntN(9)), Pages: make([]int32, 64),
			})
		}
		memory := make([]byte, 4*b.cyclePlanWords(&c))
		o := b.writePlan(memory, &c)
		planned[o.prompt]++
		header, inTiles := recordsAt[planHeader](memory, 0, 1)[0], 0
		for _, tile := range recordsAt[planTile](memory, int(header.tiles), int(header.tileCount)) {
			inTiles += int(tile.count)
		}
		if o.prompt != nil && (inTiles+int(header.decodeRowCount) != c.Rows() || (o.prompt == b.kernels.prompt) != (inTiles == c.Rows())) {
			t.Fatalf("of %d rows, %d are in tiles and %d decode; prompts only: %t", c.Rows(), inTiles, header.decodeRowCount, o.prompt == b.kernels.prompt)
		}
	}
	if prompt, mixed := planned[b.kernels.prompt], planned[b.kernels.mixed]; min(prompt, mixed) < 100 {
		t.Errorf("%d cycles were for prompts alone, and %d mixed", prompt, mixed)
	}
}

// The host must plan a cycle in well under the time that the device takes to run one.
func BenchmarkPlan(b *testing.B) {
	for _, work := range []struct{ runs, rows int }{{1, 1}, {8, 1}, {256, 1}, {1, 128}, {1, 1024}} {
		b.Run(fmt.Sprintf("%dx%d", work.runs, work.rows), func(b *testing.B) {
			planner, c := hopperPlanner(b), new(backend.Cycle)
			planner.slots = make([]slot, work.runs)
			planner.kernels.decode8 = &kernel{program: planner.decodeProgram("solo_", fewPartitionRows, stepTiles)}
			planner.kernels.decode16 = planner.kernels.decode8
			for slot := range work.runs {
				c.Runs = append(c.Runs, backend.Run{Slot: slot, Tokens: make([]int32, work.rows), Pages: make([]int32, 64)})
				c.Picks = append(c.Picks, backend.Pick{Row: c.Rows() - 1})
			}
			memory := make([]byte, 4*planner.cyclePlanWords(c))
			for b.Loop() {
				planner.writePlan(memory, c)
			}
		})
	}
}

func TestAHopperCardCanFallBackToTheOtherCardsKernels(t *testing.T) {
	b := hopperPlanner(t)
	if err := b.fitKV(); err != nil || !b.usesHopper() {
		t.Fatalf("the defaults do not use Hopper's kernels: %v", err)
	}
	setting, _ := b.optionalFeature()
	var err error
	if b.settings, err = (tuning.Settings{setting: 0}).Complete(b.spaceKey()); err != nil || b.usesHopper() {
		t.Errorf("with %q at 0 they are still used: %v", setting, err)
	}
}
