package tuning

import (
	"maps"
	"os"
	"slices"
	"testing"

	"go.uber.org/zap/zaptest"
)

// testdata/v1 is a cache folder as gptpipe left it. It must never be edited.
func lookUpVersion1(t *testing.T, driver, kernels string) Choice {
	key := Key{
		Device: "NVIDIA H200", Vendor: "NVIDIA Corporation", Driver: driver, Kernels: kernels,
		Path: Tensor, Fused: true, Weights: "f16", Block: Block{768, 12, 3072}, Blocks: 12, Vocab: 50257, Context: 1024,
	}
	return Lookup(key, "testdata/v1", zaptest.NewLogger(t))[0]
}

func TestAResultOfVersion1IsFoundWhole(t *testing.T) {
	for _, test := range []struct {
		driver, kernels string
		stale           bool
	}{
		{"580.178.04", "f3b34ee29ce8705c", false},
		{"580.178.04", "later kernels", true},
		{"a later driver", "f3b34ee29ce8705c", true},
	} {
		got := lookUpVersion1(t, test.driver, test.kernels)
		if got.Source != FromUser || got.Stale != test.stale || len(got.Settings) != 31 || got.Settings["large_stages"] != 3 ||
			got.Timings[Prefill] != (Timing{3140.46, 2901.62}) {
			t.Errorf("%+v: found %+v", test, got)
		}
	}
}

func TestAPassOfVersion1Opens(t *testing.T) {
	var got passFile
	err := ReadYAML(os.DirFS("testdata/v1/checks"), "295628eedf5ec5fc.yaml", &got)
	if err != nil || got.Rows != 512 || got.Build.EndBlock != 2 || got.Build.Settings["queue_depth"] != 3 {
		t.Errorf("read %+v, error %v", got, err)
	}
}

// A file that lacks a setting is what any file becomes when a release adds one.
func TestAResultThatLacksASettingGetsItsDefault(t *testing.T) {
	old := lookUpVersion1(t, "a later driver", "later kernels").Result
	for _, setting := range Space(old.Key) {
		lacking, cache := old, t.TempDir()
		lacking.Settings = maps.Clone(old.Settings)
		delete(lacking.Settings, setting.Name)
		if _, err := Save(lacking, cache); err != nil {
			t.Fatal(err)
		}
		key := old.Key
		key.Kernels = "later kernels"
		choice := Lookup(key, cache, zaptest.NewLogger(t))[0]
		got, err := choice.Settings.Complete(key)
		if choice.Source != FromUser || err != nil || got[setting.Name] != setting.Default {
			t.Errorf("without %s: %+v, error %v", setting.Name, choice, err)
		}
		for name, value := range lacking.Settings {
			if got[name] != value {
				t.Errorf("without %s, %s is %d, want %d", setting.Name, name, got[name], value)
			}
		}
	}
}

// Files and --from hold these names and values. The lists may only grow.
func TestNoReleasedSettingOrValueIsLost(t *testing.T) {
	type values map[string][]int
	queue := values{"queue_depth": {1, 2, 3, 4}, "flush_every": {0, 1, 2}}
	serial := values{
		"tile_columns": {8, 16, 32, 64}, "vector": {8, 16}, "rows_at_once": {1, 2, 3, 4}, "tile_rows": {2, 6, 12, 24, 48, 96, 192},
	}
	coils := values{
		"vector_group": {64, 128, 192, 256, 384}, "attention_group": {64, 128, 256, 512}, "select_group": {64, 128, 256, 512, 1024},
		"vector_rows": {1, 2, 4, 8, 16, 32}, "norm_group": {32, 64, 128, 256},
		"attention_warps": {1, 2, 4, 8}, "attention_keys": {16, 32, 64, 128},
		"small_rows": {32, 64, 128, 256}, "small_columns": {32, 64, 128, 256}, "small_warp_rows": {16, 32, 64},
		"small_warp_columns": {32, 64}, "small_depth": {16, 32, 64}, "small_stages": {1, 2, 3, 4},
		"large_rows": {32, 64, 128, 256}, "large_columns": {32, 64, 128, 256}, "large_warp_rows": {16, 32, 64},
		"large_warp_columns": {32, 64}, "large_depth": {16, 32, 64}, "large_stages": {1, 2, 3, 4},
	}
	megakernels := values{
		"solo": {0, 1}, "solo_warps": {4, 6, 12, 16, 25}, "solo_ring": {1, 2, 3, 4, 6, 8, 12}, "solo_splits": {1, 2, 3, 4, 6},
		"solo_prefetch": {0, 1, 2, 3}, "solo_early": {0, 1, 2},
		"batch_rows": {0, 16, 32, 64, 128}, "batch_warps": {4, 8, 12, 16}, "batch_ring": {1, 2, 4, 6, 8, 12}, "batch_strip": {1, 2, 3, 4, 6, 8},
	}
	for path, released := range map[Path][]values{Serial: {queue, serial}, Portable: {queue, coils}, Tensor: {queue, coils, megakernels}} {
		today := make(values)
		for _, s := range Space(Key{Path: path}) {
			today[s.Name] = s.Values
		}
		for _, group := range released {
			for name, all := range group {
				if slices.ContainsFunc(all, func(value int) bool { return !slices.Contains(today[name], value) }) {
					t.Errorf("%v: %s takes %v, and once took %v", path, name, today[name], all)
				}
			}
		}
	}
}
