package cl

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func TestFailedBuildCarriesItsLogAndIsNotCached(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	_, err := r.context.BuildProgram("kernel void f(void) { no_such_name = 1; }", "", dir)
	if !errors.Is(err, BuildProgramFailure) {
		t.Errorf("error is %v, want it to wrap BuildProgramFailure", err)
	}
	wantMessage(t, err, "clBuildProgram", "no_such_name", r.device.Name)
	if entries, _ := os.ReadDir(dir); len(entries) != 0 {
		t.Errorf("the cache holds %v", entries)
	}
}

const optionSource = "kernel void add(global uchar *x, int amount) { x[get_global_id(0)] += amount * FACTOR; }"

// buildAndRun checks that a build of optionSource computes what it should.
func (r *rig) buildAndRun(dir string, factor byte, wantCached bool) {
	r.Helper()
	var err error
	r.program, err = r.context.BuildProgram(optionSource, "-DFACTOR="+string('0'+factor), dir)
	r.must(err)
	defer r.program.Release()
	b := r.buffer(make([]byte, 4))
	r.add(b, 1, nil)
	if got := r.read(b)[0]; got != factor || r.program.cached != wantCached {
		r.Errorf("got %d and cached=%t, want %d and cached=%t", got, r.program.cached, factor, wantCached)
	}
}

func TestCacheServesOnlyTheSameOptions(t *testing.T) {
	r, dir := newRig(t), filepath.Join(t.TempDir(), "not", "yet")
	r.buildAndRun(dir, 2, false)
	r.buildAndRun(dir, 3, false)
	r.buildAndRun(dir, 2, true)
}

func TestDamagedCacheEntryIsRebuilt(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	r.buildAndRun(dir, 2, false)
	entry := newCacheEntry(dir, r.device, optionSource, "-DFACTOR=2", false)
	good, err := os.ReadFile(string(entry))
	r.must(err)
	flipped := bytes.Clone(good)
	flipped[len(flipped)/2] ^= 1

	r.buildAndRun(dir, 3, false)
	another, err := os.ReadFile(string(newCacheEntry(dir, r.device, optionSource, "-DFACTOR=3", false)))
	r.must(err)

	for _, content := range [][]byte{
		nil, good[:len(good)/2], flipped, another, bytes.Replace(good, []byte("binary 2"), []byte("binary 1"), 1),
	} {
		r.must(os.WriteFile(string(entry), content, 0o600))
		if _, ok := entry.load(); ok {
			t.Fatalf("a driver would be given %.40q", content)
		}
		r.buildAndRun(dir, 2, false)
	}
	r.buildAndRun(dir, 2, true)
}

// Only a test can make such an entry, on which rusticl 22.3 aborts.
func TestABinaryThatTheDriverRefusesIsRebuilt(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	entry := newCacheEntry(dir, r.device, optionSource, "-DFACTOR=2", false)
	r.must(entry.store(bytes.Repeat([]byte("whole, but not a program "), 9)))
	r.buildAndRun(dir, 2, false)
	r.buildAndRun(dir, 2, true)
}

func TestCacheThatCannotBeWrittenIsNoError(t *testing.T) {
	r, file := newRig(t), filepath.Join(t.TempDir(), "file")
	r.must(os.WriteFile(file, nil, 0o600))
	r.buildAndRun(file, 2, false)
}

func TestCacheKeyCoversSourceOptionsDeviceAndDriver(t *testing.T) {
	p := &Platform{}
	seen := map[cacheEntry]bool{}
	for i, entry := range []cacheEntry{
		newCacheEntry("", &Device{Platform: p}, "", "", false),
		newCacheEntry("", &Device{Platform: p}, "x", "", false),
		newCacheEntry("", &Device{Platform: p}, "", "x", false),
		newCacheEntry("", &Device{Platform: p, Name: "x"}, "", "", false),
		newCacheEntry("", &Device{Platform: p, DriverVersion: "x"}, "", "", false),
		newCacheEntry("", &Device{Platform: &Platform{Version: "x"}}, "", "", false),
	} {
		if seen[entry] {
			t.Errorf("case %d has the key of an earlier one", i)
		}
		seen[entry] = true
	}
}

func TestReadersNeverSeePartOfACacheEntry(t *testing.T) {
	dir := t.TempDir()
	entry, binary := cacheEntry(filepath.Join(dir, "entry")), make([]byte, 1<<18)
	if err := entry.store(binary); err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 20 {
				_ = entry.store(binary) // Windows may refuse to replace an open file
				if data, err := os.ReadFile(string(entry)); err == nil && len(data) < len(binary) {
					t.Errorf("read %d bytes", len(data))
				}
			}
		})
	}
	wg.Wait()
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}

func TestAnEditedBinaryIsWhatIsLoadedAndCached(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	other, err := r.context.BuildProgram(optionSource, "-DFACTOR=5", "")
	r.must(err)
	defer other.Release()
	replacement, err := other.binary()
	r.must(err)

	refusal := errors.New("no edit")
	if _, err := r.context.BuildEditedProgram(optionSource, "-DFACTOR=2", dir, func([]byte) ([]byte, error) {
		return nil, refusal
	}); !errors.Is(err, refusal) {
		t.Errorf("a failed edit gives %v", err)
	}

	edits := 0
	for range 2 {
		r.program, err = r.context.BuildEditedProgram(optionSource, "-DFACTOR=2", dir, func([]byte) ([]byte, error) {
			edits++
			return replacement, nil
		})
		r.must(err)
		b := r.buffer(make([]byte, 4))
		r.add(b, 1, nil)
		if got := r.read(b)[0]; got != 5 || edits != 1 {
			t.Errorf("got %d after %d edits, want 5 after 1", got, edits)
		}
		r.program.Release()
	}
	r.buildAndRun(dir, 2, false) // a plain build does not meet the edited entry
}
