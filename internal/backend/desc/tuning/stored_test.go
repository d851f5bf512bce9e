package tuning

import (
	"testing"

	"go.uber.org/zap/zaptest"
)

// testdata/v1 is a cache folder as gptpipe tune left it. It must never be edited.
func TestAResultOfVersion1IsFoundWhole(t *testing.T) {
	key := Key{
		Device: "NVIDIA H200", Vendor: "NVIDIA Corporation", Driver: "580.178.04", Kernels: "f3b34ee29ce8705c",
		Path: Tensor, Fused: true, Weights: "f16", Block: Block{768, 12, 3072}, Blocks: 12, Vocab: 50257, Context: 1024,
	}
	got := Lookup(key, "testdata/v1", zaptest.NewLogger(t))[0]
	if got.Source != FromUser || len(got.Settings) != 31 || got.Settings["large_stages"] != 3 ||
		got.Timings[Prefill] != (Timing{3140.46, 2901.62}) {
		t.Errorf("found %+v", got)
	}
}
