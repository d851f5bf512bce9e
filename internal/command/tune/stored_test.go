package tune

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// testdata/v1 holds generations as gptpipe tune wrote them. It must never be edited.
func version1Key() tuning.Key {
	return tuning.Key{
		Device: "NVIDIA H200", Vendor: "NVIDIA Corporation", Driver: "580.178.04", Kernels: "f3b34ee29ce8705c",
		Path: tuning.Tensor, Fused: true, Weights: "f16",
		Block: tuning.Block{Width: 768, Heads: 12, Inner: 3072}, Blocks: 12, Vocab: 50257, Context: 1024,
	}
}

func TestASearchOfVersion1OpensWhole(t *testing.T) {
	for workload, want := range map[tuning.Workload]struct {
		trials int
		best   float64
	}{tuning.Decode: {32, 152.56}, tuning.Batch: {16, 406.1}, tuning.Prefill: {16, 2871.17}} {
		j, err := openJournal("testdata/v1", version1Key(), workload)
		if err != nil {
			t.Fatal(err)
		}
		if got := j.best(100); len(got) != want.trials || got[0].Microseconds != want.best {
			t.Errorf("%s has %d results, want %d with a best of %g µs", workload, len(got), want.trials, want.best)
		}
	}
}

// version1Tuner resumes a copy of testdata/v1.
func version1Tuner(t *testing.T, folder string) *tuner {
	t.Helper()
	tuner := fakeTuner(folder, "plain")
	tuner.setup.Key, tuner.Resume = version1Key(), true
	if err := os.CopyFS(tuner.Out, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	return tuner
}

func TestASearchOfVersion1ResumesWithOtherKernels(t *testing.T) {
	t.Parallel()
	for workload, old := range map[tuning.Workload]struct{ generations, trials int }{
		tuning.Decode: {2, 32}, tuning.Batch: {1, 16}, tuning.Prefill: {1, 16},
	} {
		folder := t.TempDir()
		tuner := version1Tuner(t, folder)
		tuner.Workloads, tuner.Parents, tuner.Population, tuner.New, tuner.Generations = []tuning.Workload{workload}, 4, 2, 0, old.generations+1
		best := readJournal(t, tuner).best(tuner.Parents)
		tuner.setup.Key.Kernels = "later kernels"

		o, timed := finish(t, tuner), events(folder, "time")
		if o.Generations != old.generations+1 || o.Evaluated != old.trials+len(timed) || len(timed) != 4+2 {
			t.Errorf("%s: %+v after timing %q", workload, o, timed)
		}
		for _, trial := range best {
			if !slices.Contains(timed, "a "+FormatSettings(trial.Settings)) {
				t.Errorf("%s: %v was among the best, and is not timed again", workload, trial.Settings)
			}
		}
		names, _ := filepath.Glob("testdata/v1/*")
		for _, name := range names {
			before, _ := os.ReadFile(name)
			if after, err := os.ReadFile(filepath.Join(tuner.Out, filepath.Base(name))); err != nil || !bytes.Equal(before, after) {
				t.Errorf("%s: %s changed; error %v", workload, name, err)
			}
		}
	}
}

// A search that lacks a setting is what any search becomes when a release adds one.
func TestASearchThatLacksASettingResumes(t *testing.T) {
	t.Parallel()
	for _, kernels := range []string{version1Key().Kernels, "later kernels"} {
		tuner := version1Tuner(t, t.TempDir())
		tuner.Parents, tuner.Population, tuner.New, tuner.Generations = 3, 2, 0, 2
		want := readJournal(t, tuner).best(1)[0]
		file := filepath.Join(tuner.Out, "prefill-001.yaml")
		whole, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, regexp.MustCompile(`large_stages: \d, `).ReplaceAll(whole, nil), 0o600); err != nil {
			t.Fatal(err)
		}
		tuner.setup.Key.Kernels = kernels
		if o := finish(t, tuner); o.Generations != 2 || o.Evaluated <= 16 || o.Failed() != 0 {
			t.Errorf("%s: %+v", kernels, o)
		}
		// The best candidate had 3 stages, so it cannot have been read whole.
		lacking := maps.Clone(want.Settings)
		delete(lacking, "large_stages")
		j := readJournal(t, tuner)
		if found := j.find(newSpace(j.key, j.workload).project(lacking)); want.Settings["large_stages"] != 3 || found == nil || !found.succeeded() {
			t.Errorf("%s: the best candidate, with the default for the setting, is %+v", kernels, found)
		}
	}
}
