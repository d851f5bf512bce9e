package tuning

import (
	"os"
	"testing"
)

func TestAPassHoldsOnlyForItsBuild(t *testing.T) {
	example := func() Build {
		return Build{Key: exampleKey(), Model: "gelu", EndBlock: 12, Settings: Settings{"tile_rows": 2, "vector": 8}}
	}
	cache := t.TempDir()
	if err := example().RecordPass(cache, 512); err != nil {
		t.Fatal(err)
	}
	for rows, want := range map[int]bool{64: true, 512: true, 513: false} {
		if got := example().Passed(cache, rows); got != want {
			t.Errorf("for cycles of %d rows, Passed = %t", rows, got)
		}
	}
	for name, change := range map[string]func(*Build){
		"device":     func(b *Build) { b.Key.Device = "X2" },
		"driver":     func(b *Build) { b.Key.Driver = "2" },
		"kernels":    func(b *Build) { b.Key.Kernels = "b" },
		"shape":      func(b *Build) { b.Key.Block.Heads = 6 },
		"activation": func(b *Build) { b.Model = "relu" },
		"stage":      func(b *Build) { b.FirstBlock = 6 },
		"setting":    func(b *Build) { b.Settings["vector"] = 16 },
	} {
		other := example()
		if change(&other); other.Passed(cache, 512) {
			t.Errorf("the pass holds for another %s", name)
		}
	}
	for _, damaged := range []string{"", "\x00\xff", "version: 1\nrows: 512\n"} {
		if err := os.WriteFile(example().passPath(cache), []byte(damaged), 0o600); err != nil {
			t.Fatal(err)
		}
		if example().Passed(cache, 512) {
			t.Errorf("%q counts as a pass", damaged)
		}
	}
}
