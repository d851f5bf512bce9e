package tuning

import (
	"os"
	"testing"
)

func TestAPassHoldsOnlyForItsBuild(t *testing.T) {
	example := func() Build {
		return Build{Key: exampleKey(), Model: "gelu", EndBlock: 12, Settings: Settings{"tile_rows": 2, "vector": 8}}
	}
	cache, pass := t.TempDir(), Pass{Rows: 512, RowsPerSecond: 1234.5}
	if err := example().RecordPass(cache, pass); err != nil {
		t.Fatal(err)
	}
	if got, ok := example().LastPass(cache); !ok || got != pass {
		t.Errorf("LastPass = %+v, %t", got, ok)
	}
	for name, change := range map[string]func(*Build){
		"device":     func(b *Build) { b.Key.Device = "X2" },
		"driver":     func(b *Build) { b.Key.Driver = "2" },
		"kernels":    func(b *Build) { b.Key.Kernels = "b" },
		"shape":      func(b *Build) { b.Key.Block.Heads = 6 },
		"activation": func(b *Build) { b.Model = "relu" },
		"stage":      func(b *Build) { b.FirstBlock = 6 },
		"programs":   func(b *Build) { b.Programs = "b" },
		"setting":    func(b *Build) { b.Settings["vector"] = 16 },
	} {
		other := example()
		change(&other)
		if _, ok := other.LastPass(cache); ok {
			t.Errorf("the pass holds for another %s", name)
		}
	}
	for _, damaged := range []string{"", "\x00\xff", "version: 1\nrows: 512\n"} {
		if err := os.WriteFile(example().passPath(cache), []byte(damaged), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, ok := example().LastPass(cache); ok {
			t.Errorf("%q counts as a pass", damaged)
		}
	}
}
