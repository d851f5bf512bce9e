package tuning

import (
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"go.yaml.in/yaml/v3"
)

func exampleKey() Key {
	return Key{Device: "X1", Vendor: "X", Driver: "1", Kernels: "a", Path: Serial, Weights: "f16", Block: Block{768, 12, 3072}, Blocks: 12}
}

func TestLookupFallsBack(t *testing.T) {
	files, cache := make(fstest.MapFS), t.TempDir()
	for name, tileRows := range map[string]int{"X0": 6, "X1": 12} {
		key := exampleKey()
		key.Device = name
		data, err := yaml.Marshal(Result{Version: Version, Key: key, Settings: Settings{"tile_rows": tileRows}})
		if err != nil {
			t.Fatal(err)
		}
		files["shipped/"+name+".yaml"] = &fstest.MapFile{Data: data}
	}
	if _, err := Save(Result{Key: exampleKey(), Settings: Settings{"tile_rows": 2}}, cache); err != nil {
		t.Fatal(err)
	}
	const stale = FromUser + ", stale"
	tileRows := map[string]int{FromUser: 2, FromDevice: 12, FromVendor: 6}
	for name, test := range map[string]struct {
		change func(*Key)
		want   []string
	}{
		"the same":          {func(*Key) {}, []string{FromUser, FromDevice, FromDefault}},
		"a new driver":      {func(k *Key) { k.Driver = "2" }, []string{stale, FromDevice, FromDefault}},
		"new kernels":       {func(k *Key) { k.Kernels = "b" }, []string{stale, FromDevice, FromDefault}},
		"fewer blocks":      {func(k *Key) { k.Blocks = 6 }, []string{FromDevice, FromDefault}},
		"another device":    {func(k *Key) { k.Device = "X2" }, []string{FromVendor, FromDefault}},
		"another vendor":    {func(k *Key) { k.Vendor = "Y" }, []string{FromDefault}},
		"another width":     {func(k *Key) { k.Block.Width = 1024 }, []string{FromDefault}},
		"another precision": {func(k *Key) { k.Weights = "int8" }, []string{FromDefault}},
		"another path":      {func(k *Key) { k.Path = Portable }, []string{FromDefault}},
		"fused":             {func(k *Key) { k.Fused = true }, []string{FromDefault}},
	} {
		key := exampleKey()
		test.change(&key)
		var got []string
		for _, choice := range lookup(key, cache, files, zap.NewNop()) {
			if got = append(got, choice.Source); choice.Stale {
				got[len(got)-1] += ", stale"
			}
			if choice.Settings["tile_rows"] != tileRows[choice.Source] {
				t.Errorf("%s: %s gives %v", name, choice.Source, choice.Settings)
			}
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: %q, want %q", name, got, test.want)
		}
	}
}

func TestADamagedFileIsLoggedAndLeft(t *testing.T) {
	cache := t.TempDir()
	path, err := Save(Result{Key: exampleKey(), Settings: Settings{"tile_rows": 2}}, cache)
	if err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	good := string(data)
	for says, bad := range map[string]string{
		"version is 0":     "",
		"version is 2":     strings.Replace(good, "version: 1", "version: 2", 1),
		"yaml":             "\x00\xff",
		"no settings":      strings.Split(good, "tile_rows")[0],
		"another device":   strings.Replace(good, "X1", "X2", 1),
		"tile_rows is 3":   strings.Replace(good, "tile_rows: 2", "tile_rows: 3", 1),
		`setting "colour"`: strings.Replace(good, "tile_rows", "colour", 1),
		"kernel path":      strings.Replace(good, "serial", "7", 1),
	} {
		if err := os.WriteFile(path, []byte(bad), 0o600); err != nil {
			t.Fatal(err)
		}
		core, log := observer.New(zap.WarnLevel)
		choices := Lookup(exampleKey(), cache, zap.New(core))
		if choices[0].Source != FromDefault || log.Len() != 1 || !strings.Contains(log.All()[0].ContextMap()["error"].(string), says) {
			t.Errorf("%s: %s is in force, and the log has %v", says, choices[0].Source, log.All())
		}
		if after, err := os.ReadFile(path); err != nil || string(after) != bad {
			t.Errorf("%s: the file changed; error %v", says, err)
		}
	}
}

func TestEveryShippedFileFitsTheSpaceAndIsFound(t *testing.T) {
	names, err := fs.Glob(shipped, "shipped/*.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		result, err := readResult(shipped, name)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if choice := Lookup(result.Key, "", zap.NewNop())[0]; choice.Source != FromDevice || choice.Key != result.Key {
			t.Errorf("%s is hidden by %+v", name, choice)
		}
	}
}

func TestDefaultsFitTheirSpace(t *testing.T) {
	for _, key := range []Key{{Path: Serial}, {Path: Portable}, {Path: Portable, Vendor: "NVIDIA Corporation"}, {Path: Tensor}} {
		defaults := make(Settings)
		for _, s := range Space(key) {
			if defaults[s.Name] = s.Default; !slices.IsSorted(s.Values) {
				t.Errorf("%+v: the values of %s do not rise", key, s.Name)
			}
		}
		if _, err := defaults.Complete(key); err != nil {
			t.Errorf("%+v: %v", key, err)
		}
	}
}

func TestAnySettingsCanBeMadeToFitSmallerGroups(t *testing.T) {
	key, r := Key{Path: Portable}, rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		s := make(Settings)
		for _, setting := range Space(key) {
			s[setting.Name] = setting.Values[r.IntN(len(setting.Values))]
		}
		if _, err := s.Complete(key); err != nil {
			continue
		}
		items := LeastGroup + r.IntN(300)
		got, err := s.WithinGroups(items).Complete(key)
		small, _ := got.GEMMWarps("small")
		large, _ := got.GEMMWarps("large")
		if err != nil || items < max(32*max(small, large, got["attention_warps"]),
			got["vector_group"], got["attention_group"], got["select_group"], got["norm_group"]) {
			t.Fatalf("within %d items, %v became %v (%v)", items, s, got, err)
		}
	}
}
