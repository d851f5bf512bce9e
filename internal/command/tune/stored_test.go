package tune

import (
	"testing"

	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// testdata/v1 holds generations as gptpipe tune wrote them. It must never be edited.
func TestASearchOfVersion1OpensWhole(t *testing.T) {
	key := tuning.Key{
		Device: "NVIDIA H200", Vendor: "NVIDIA Corporation", Driver: "580.178.04", Kernels: "f3b34ee29ce8705c",
		Path: tuning.Tensor, Fused: true, Weights: "f16",
		Block: tuning.Block{Width: 768, Heads: 12, Inner: 3072}, Blocks: 12, Vocab: 50257, Context: 1024,
	}
	for workload, want := range map[tuning.Workload]struct {
		trials int
		best   float64
	}{tuning.Decode: {32, 152.56}, tuning.Batch: {16, 406.1}, tuning.Prefill: {16, 2871.17}} {
		j, err := openJournal("testdata/v1", key, workload)
		if err != nil {
			t.Fatal(err)
		}
		if got := j.best(100); len(got) != want.trials || got[0].Microseconds != want.best {
			t.Errorf("%s has %d results, want %d with a best of %g µs", workload, len(got), want.trials, want.best)
		}
	}
}
