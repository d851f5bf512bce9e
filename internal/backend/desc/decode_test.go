package desc

import (
	"math/rand/v2"
	"testing"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/model"
)

func TestEveryPartitioningIsOneThatTheKernelCanRun(t *testing.T) {
	r, several := rand.New(rand.NewPCG(1, 1)), 0
	for range 2000 {
		m, units := tinyModel, 2+r.IntN(140)
		m.Heads, m.Inner = 1+r.IntN(16), 64*(1+r.IntN(48)>>r.IntN(6))
		m.Width = 64 * m.Heads
		device := Device{Kind: "gpu", cl: &cl.Device{ComputeUnits: units, ComputeCapability: 80, MaxAllocSize: 1 << 30}}
		d := newDesign(device, m, backend.Config{Slots: 1}, Options{})
		rows, mostRows := 1+r.IntN(300)>>r.IntN(6), fewPartitionRows<<r.IntN(2)
		p, ok := d.partition(rows, mostRows)
		if ok != (rows <= d.mostDecodeRows()*mostRows/mostPartitionRows) {
			t.Fatalf("%d rows, of at most %d: %t", rows, d.mostDecodeRows(), ok)
		}
		if ok && (p.rows > mostRows || p.groups < 1 || ceil(rows, p.rows)*p.groups > units) {
			t.Fatalf("%d rows of %+v on %d units: %+v", rows, m, units, p)
		}
		if !ok {
			continue
		}
		for i, each := range d.groupTiles(p.groups) {
			if tiles := d.tiles(arch.QKV + arch.Layer(i)); int(each)*p.groups < tiles {
				t.Fatalf("%d groups of %d tiles do not cover %d", p.groups, each, tiles)
			}
		}
		if p.rows < rows {
			several++
		}
	}
	if several < 500 {
		t.Errorf("only %d of the cases have several partitions", several)
	}
}

func TestEveryDivisionAmongWarpsCoversItsTasks(t *testing.T) {
	r, split := rand.New(rand.NewPCG(1, 1)), 0
	for range 2000 {
		m := tinyModel
		m.KVHeads, m.HeadWidth = 1+r.IntN(8), 64<<r.IntN(2)
		m.Heads = m.KVHeads * (1 + r.IntN(12))
		d := newDesign(Device{cl: &cl.Device{MaxAllocSize: 1 << 30}}, m, backend.Config{Slots: 1}, Options{})
		rows, longest, groups, warps := 1+r.IntN(300)>>r.IntN(10), 1+r.IntN(8192)>>r.IntN(6), 1+r.IntN(140), 4+4*r.IntN(3)
		got := d.divideAmongWarps(rows, longest, groups, warps, mostSplits)
		sharing, splits, rounds := int(got.warps), int(got.splits), int(got.rounds)
		if sharing < 1 || splits > mostSplits || groups/splits*(warps/sharing)*rounds < rows*d.rowTasks() ||
			splits > 1 && (rounds > 1 || sharing != warps) {
			t.Fatalf("%d rows of %d tasks to position %d, %d groups of %d warps: %+v", rows, d.rowTasks(), longest, groups, warps, got)
		}
		if splits > 1 {
			split++
		}
	}
	if split < 200 {
		t.Errorf("only %d of the cases were split", split)
	}
}

// scoreStreams gives each stream a seeded prompt of its own length. Then it scores one more row of
// the first so many, a cycle for each count.
func scoreStreams(t *testing.T, b *Backend, counts []int) (results []backend.Result) {
	t.Helper()
	r, perStream := rand.New(rand.NewPCG(3, 3)), backend.PagesFor(b.model.Context)
	positions := make([]int, b.limits.Slots)
	run := func(from, to, rows int) {
		var c backend.Cycle
		for stream := from; stream < to; stream++ {
			run := backend.Run{Slot: stream, Position: positions[stream]}
			for page := range perStream {
				run.Pages = append(run.Pages, int32(stream*perStream+page))
			}
			for range rows {
				run.Tokens = append(run.Tokens, r.Int32N(int32(b.model.Vocab)))
			}
			c.Runs, positions[stream] = append(c.Runs, run), positions[stream]+rows
			c.Picks = append(c.Picks, backend.Pick{Want: backend.WantScore, Row: c.Rows() - 1, Target: r.Int32N(int32(b.model.Vocab)), Top: 1})
		}
		if err := b.Submit(&c); err != nil {
			t.Fatal(err)
		}
		if err := b.Wait(&c); err != nil {
			t.Fatal(err)
		}
		results = append(results, c.Results...)
	}
	for stream := range positions {
		run(stream, stream+1, 1+r.IntN(b.model.Context-len(counts)-1)>>r.IntN(4))
	}
	for _, count := range counts {
		run(0, count, 1)
	}
	return results
}

// The coils, which conformance holds to the reference, share no matmul or attention with the megakernels. The models
// have enough blocks for the hand-off's buffers to be used again.
func TestMegakernelsAgreeWithCoilsAtEveryPartitioning(t *testing.T) {
	device, gpt2, counts := deviceOfKind(t, "gpu"), smallModel, []int{129, 257, 513, 600}
	gpt2.Blocks, gpt2.Vocab, gpt2.Context = 7, 3001, 700
	other := gpt2
	other.KVHeads, other.QKNorm, other.ParallelResidual = 4, true, true
	other.Rotary, other.Window = model.Rotary{Width: 64, Base: 10000}, model.Window{Size: 100, FirstBlock: 1, Every: 2}
	for count := 1; count <= 128; count++ {
		counts = append(counts, count)
	}
	defaults := []tuning.Settings{{"hopper": 0}, {"hopper": 1}}
	for _, c := range []struct {
		name     string
		model    model.Config
		weights  model.Precision
		settings []tuning.Settings
	}{
		{"f16", gpt2, model.F16, defaults},
		{"int8", gpt2, model.Int8, defaults},
		{"int4", gpt2, model.Int4, defaults},
		{"other_family", other, model.F16, defaults},
		{"other_settings", gpt2, model.F16, []tuning.Settings{
			{"solo_ring": 4, "batch_ring": 4, "batch_strip": 3}, {"solo_warps": 6, "batch_warps": 8, "solo_early": 0},
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			score := func(options Options) []backend.Result {
				b, err := New(device, random(t, c.model), backend.Config{Slots: 600, Weights: c.weights, Logger: zap.NewNop()}, options)
				if err != nil {
					t.Fatal(err)
				}
				defer b.Close()
				return scoreStreams(t, b, counts)
			}
			want := score(Options{Launch: Coils, Settings: tuning.Settings{"hopper": 0}})
			for _, settings := range c.settings {
				options, fused := Options{Settings: settings}, 0
				options.testHooks.launched = func(k *kernel) {
					if k.handle.Name == "decode_cycle" {
						fused++
					}
				}
				for i, got := range score(options) {
					if !agree(got, want[i]) {
						t.Fatalf("%v: result %d is %+v, and by coils %+v", settings, i, got, want[i])
					}
				}
				if fused < 128 {
					t.Errorf("%v: the decode megakernel ran only %d cycles", settings, fused)
				}
			}
		})
	}
}
