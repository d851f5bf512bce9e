package desc

import (
	"math/rand/v2"
	"testing"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend/conformance"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/model"
)

func TestFamiliesOnCPU(t *testing.T) {
	conformance.Run(t, opener(t, deviceOfKind(t, "cpu"), Options{}), conformance.Options{Tier: conformance.Families})
}

// With so many compute units, groups take heads that share keys, and long contexts are split.
func TestFamiliesOnGPUKernelsOnCPU(t *testing.T) {
	options := Options{testHooks: testHooks{path: tuning.Portable, groups: 16}}
	conformance.Run(t, opener(t, deviceOfKind(t, "cpu"), options), conformance.Options{
		Tier: conformance.Families, Precisions: []model.Precision{model.F16},
	})
}

func TestEveryDivisionOfAttentionIsOneThatTheKernelCanRun(t *testing.T) {
	r, split := rand.New(rand.NewPCG(1, 1)), 0
	for range 5000 {
		m := model.Config{KVHeads: 1 + r.IntN(8), Context: 1 << 17, HeadWidth: 64}
		sharing, units := 1+r.IntN(8), 1+r.IntN(140)
		m.Heads = m.KVHeads * sharing
		d := design{device: Device{cl: &cl.Device{ComputeUnits: units}}, model: m, arch: arch.Of(m), sizes: sizes{attentionWidth: 64 * m.Heads}}
		rows, longest, mostHeads := 1+r.IntN(64)>>r.IntN(7), 1+r.IntN(m.Context)>>r.IntN(10), 1+r.IntN(8)
		got := d.divideAttention(rows, longest, mostHeads)
		heads, splits := int(got.heads), int(got.splits)
		if heads < 1 || heads > mostHeads || sharing > 1 && sharing%heads != 0 || splits < 1 || splits > mostSplits ||
			splits > 1 && (longest <= longContext || rows*splits*32*m.Heads*16 > d.splitKVBytes()) ||
			splits == 1 && longest > longContext && 2*rows*m.Heads <= units {
			t.Fatalf("%d rows to position %d, %d heads on %d, %d units: %+v", rows, longest, m.Heads, m.KVHeads, units, got)
		}
		if splits > 1 {
			split++
		}
	}
	if split < 500 {
		t.Errorf("only %d of the cases were split", split)
	}
}
