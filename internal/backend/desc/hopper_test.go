package desc

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/layout"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/model"
)

func TestEveryTilingIsOneThatTheKernelCanRun(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		rows, columns, depth := r.IntN(4097)>>r.IntN(6), 64*(1+r.IntN(100)), 64*(1+r.IntN(100)>>r.IntN(6))
		groups, phase := 16+r.IntN(117), []backend.Phase{backend.QKV, backend.Projection, backend.Up, backend.Down}[r.IntN(4)]
		d := design{device: Device{cl: &cl.Device{ComputeUnits: groups}}, vendor: 90, master: layout.Master{Buffers: []int64{1}}}
		d.model.ParallelResidual, d.sizes.inner = r.IntN(2) == 0, columns
		if r.IntN(2) == 0 {
			columns *= 2 // a gated MLP
		}
		maySplit := phase == backend.Down || phase == backend.Projection && !d.model.ParallelResidual
		n, splits := d.chooseTiling(rows, columns, depth, phase)
		if n < 32 || n > 256 || n%32 != 0 || splits < 1 || splits > min(4, depth/64) || splits > 1 && !maySplit ||
			phase == backend.Up && n*d.sizes.inner/columns%64 != 0 || (splits-1)*ceil(rows, 128)*128*columns*4 > d.splitKBytes() {
			t.Fatalf("%d × %d × %d on %d groups: %d columns, %d splits", rows, columns, depth, groups, n, splits)
		}
	}
}

func hopperCard(t *testing.T) Device {
	device := deviceOfKind(t, "gpu")
	if device.cl.ComputeCapability != 90 {
		t.Skipf("%s is not a Hopper card", device.Name)
	}
	return device
}

func openLogged(t *testing.T, device Device, m model.Config, weights model.Precision, options Options) (*Backend, *observer.ObservedLogs) {
	t.Helper()
	core, warnings := observer.New(zap.WarnLevel)
	b, err := New(device, random(t, m), backend.Config{Slots: 40, Weights: weights, Logger: zap.New(core)}, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { b.Close() })
	return b, warnings
}

// scoreChunks feeds seeded texts in chunks of the given sizes, a cycle for each size.
// Every other cycle scores all its rows, and the rest only their last few.
func scoreChunks(t *testing.T, b *Backend, sizes []int) (results []backend.Result) {
	t.Helper()
	r, perText := rand.New(rand.NewPCG(2, 2)), backend.PagesFor(b.model.Context)
	positions := make([]int, b.limits.Slots)
	for i, rows := range sizes {
		var c backend.Cycle
		for _, text := range r.Perm(len(positions)) {
			if positions[text] == b.model.Context {
				positions[text] = 0
			}
			run := backend.Run{Slot: text, Position: positions[text]}
			for range min(rows-c.Rows(), b.model.Context-run.Position, 1+r.IntN(b.model.Context)>>(10*(text%5/4))) {
				run.Tokens = append(run.Tokens, r.Int32N(int32(b.model.Vocab)))
			}
			for page := range perText {
				run.Pages = append(run.Pages, int32(page*len(positions)+text))
			}
			if positions[text] += len(run.Tokens); len(run.Tokens) > 0 {
				c.Runs = append(c.Runs, run)
			}
		}
		for row := i % 2 * (c.Rows() - 1 - r.IntN(c.Rows())/4); row < c.Rows(); row++ {
			c.Picks = append(c.Picks, backend.Pick{Want: backend.WantScore, Row: row, Target: r.Int32N(int32(b.model.Vocab))})
		}
		if err := b.Submit(&c); err != nil {
			t.Fatal(err)
		}
		if err := b.Wait(&c); err != nil {
			t.Fatal(err)
		}
		results = append(results, c.Results...)
	}
	return results
}

// The float64 reference is too slow for long texts at every size of cycle. The mma.sync
// kernels, which conformance holds to it, share no GEMM or attention with Hopper's.
func TestHopperAgreesWithMMASyncAtEveryTiling(t *testing.T) {
	device, m := hopperCard(t), smallModel
	m.Blocks, m.Vocab = 2, 3001
	sizes := []int{65, 127, 128, 129, 200, 257, 384, 500, 641, 770, 1024, 1025, 1500, 2048, 2049, 3333, 8191, 8192, 77}
	for _, weights := range []model.Precision{model.F16, model.Int8} {
		t.Run(weights.String(), func(t *testing.T) {
			cache := t.TempDir()
			plain, _ := openLogged(t, device, m, weights, Options{Settings: tuning.Settings{"hopper": 0}, CacheDir: cache})
			want := scoreChunks(t, plain, sizes)

			var b *Backend
			widths, splits, launches := make(map[int32]bool), make(map[int32]bool), make(map[*kernel]int)
			options := Options{Settings: tuning.Settings{"batch_rows": 0}, CacheDir: cache}
			options.testHooks.launched = func(k *kernel) {
				if launches[k]++; k.handle.Name == "prompt_phases" {
					header := recordsAt[planHeader](b.inFlight[0].upload, 0, 1)[0]
					for i := range header.splits {
						widths[header.tileColumns[i]], splits[header.splits[i]] = true, true
					}
				}
			}
			b, warnings := openLogged(t, device, m, weights, options)
			got := scoreChunks(t, b, sizes)
			for i := range want {
				if !agree(got[i], want[i]) || math.Abs(float64(got[i].Entropy-want[i].Entropy)) > 0.02 {
					t.Fatalf("result %d of %d is %+v, and by mma.sync %+v", i, len(want), got[i], want[i])
				}
			}
			k := &b.kernels
			if launches[k.prompt]+launches[k.mixed] != len(sizes) || launches[k.hopperScore] < len(sizes) || len(widths) != 8 || len(splits) != 4 || warnings.Len() > 0 {
				t.Errorf("%d launches, widths %v, splits %v, warnings %v", launches[k.prompt]+launches[k.mixed], widths, splits, warnings.All())
			}

			for round := range 20 {
				b.fusion.backoff = round % 2 * len(sizes) // every other round goes phase by phase
				if !slices.EqualFunc(scoreChunks(t, b, sizes), got, sameBits) {
					t.Fatalf("round %d differs from the first", round)
				}
			}
		})
	}
}

func TestAFailedPTXEditFallsBack(t *testing.T) {
	device, m, sizes := hopperCard(t), tinyModel, []int{70, 300}
	plain, _ := openLogged(t, device, m, model.F16, Options{Settings: tuning.Settings{"hopper": 0}})
	want := scoreChunks(t, plain, sizes)
	for name, change := range map[string][2]string{
		"the edit refuses":      {".target sm_90", ".target sm_89"},
		"the assembler refuses": {"wgmma.fence", "wgmma.no_such_thing"},
	} {
		options := Options{Settings: tuning.Settings{}}
		options.testHooks.damagePTX = func(ptx []byte) []byte { return bytes.ReplaceAll(ptx, []byte(change[0]), []byte(change[1])) }
		b, warnings := openLogged(t, device, m, model.F16, options)
		if said := warnings.All(); len(said) != 1 || said[0].ContextMap()["error"] == "" || b.kernels.prompt != nil {
			t.Errorf("%s: the warnings are %v", name, said)
		}
		if !slices.EqualFunc(scoreChunks(t, b, sizes), want, sameBits) {
			t.Errorf("%s: the answers are not those of the mma.sync kernels", name)
		}
	}
}

func TestAStalledPromptLosesNoScore(t *testing.T) {
	stall, sizes := false, []int{300, 4000}
	options := Options{testHooks: testHooks{stalls: func() bool { return stall }}}
	b, warnings := openLogged(t, hopperCard(t), smallModel, model.F16, options)
	for _, rows := range sizes {
		stall, b.fusion.backoff, b.options.testHooks.maxSpins = false, 0, 0
		want := scoreChunks(t, b, []int{rows})
		stall, b.options.testHooks.maxSpins = true, 256
		if got := scoreChunks(t, b, []int{rows}); !slices.EqualFunc(got, want, sameBits) || len(warnings.TakeAll()) != 1 {
			t.Errorf("%d rows: a stall changed the scores, or was not logged once", rows)
		}
	}
}
