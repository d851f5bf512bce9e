package desc

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/model"
)

// A staleTuning is a cache that holds settings which were saved for other kernels.
type staleTuning struct {
	device     Device
	checkpoint *model.Checkpoint
	config     backend.Config
	options    Options
}

func (s staleTuning) save(t *testing.T, settings tuning.Settings) {
	t.Helper()
	key, err := TuningKey(s.device, s.checkpoint.Config(), s.config, s.options)
	if err != nil {
		t.Fatal(err)
	}
	key.Kernels = "earlier kernels"
	if _, err := tuning.Save(tuning.Result{Key: key, Settings: settings}, s.options.CacheDir); err != nil {
		t.Fatal(err)
	}
}

// open reports where the settings came from, and how often they were checked and refused.
func (s staleTuning) open(t *testing.T, options ...zap.Option) (info backend.Info, checks, warnings int) {
	t.Helper()
	core, log := observer.New(zap.InfoLevel)
	s.config.Logger = zap.New(core, options...)
	b, err := New(s.device, s.checkpoint, s.config, s.options)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	t.Log(log.All())
	return b.Info(), log.FilterMessageSnippet("checking").Len(), log.FilterLevelExact(zap.WarnLevel).Len()
}

func newStaleTuning(t *testing.T, kind string, m model.Config, config backend.Config) staleTuning {
	t.Helper()
	device := deviceOfKind(t, kind)
	checkpoint, err := model.Random(m, 1)
	if err != nil {
		t.Fatal(err)
	}
	return staleTuning{device, checkpoint, config, Options{CacheDir: t.TempDir()}}
}

func TestAStaleTuningIsCheckedOnceAndUsed(t *testing.T) {
	m := model.Config{Vocab: 100, Context: 64, Width: 64, Heads: 1, Blocks: 2, Inner: 64, Epsilon: 1e-5}
	for name, config := range map[string]backend.Config{
		"whole": {Slots: 2}, "first stage": {Slots: 2, Blocks: 1}, "last stage": {Slots: 2, FirstBlock: 1},
	} {
		s := newStaleTuning(t, "cpu", m, config)
		s.save(t, tuning.Settings{"queue_depth": 4})
		for start, want := range []int{1, 0} {
			if info, checks, warnings := s.open(t); info.Tuning != tuning.FromUser || info.Depth != 4 || checks != want || warnings != 0 {
				t.Errorf("%s, start %d: %+v after %d checks and %d warnings", name, start+1, info, checks, warnings)
			}
		}
	}
}

func TestTheTuningOfVersion1IsUsedOnGPU(t *testing.T) {
	var old tuning.Result
	if err := tuning.ReadYAML(os.DirFS("tuning/testdata/v1/tuning"), "c84cf11b68aadede.yaml", &old); err != nil {
		t.Fatal(err)
	}
	gpt2 := model.Config{Vocab: 50257, Context: 1024, Width: 768, Heads: 12, Blocks: 12, Inner: 3072, Epsilon: 1e-5}
	s := newStaleTuning(t, "gpu", gpt2, backend.Config{Weights: model.F16, Slots: 64})
	if PathOf(s.device, s.config.Weights, s.options.Launch) != old.Key.Path {
		t.Skipf("%s has no tensor cores", s.device.Name)
	}
	s.save(t, old.Settings)
	if info, checks, warnings := s.open(t); info.Tuning != tuning.FromUser || checks != 1 || warnings != 0 {
		t.Errorf("%+v after %d checks and %d warnings", info, checks, warnings)
	}
}

// The back end has its weights by the time that the check is announced. Changing the
// file then makes the reference differ from it, as it would from wrong kernels.
func TestAStaleTuningWithWrongAnswersGivesWayToTheDefaults(t *testing.T) {
	files := make(fstest.MapFS)
	for _, name := range []string{"config.json", "model.safetensors"} {
		data, err := os.ReadFile(filepath.Join("../../../gpt/testdata/fable", name))
		if err != nil {
			t.Fatal(err)
		}
		files[name] = &fstest.MapFile{Data: data}
	}
	checkpoint, err := model.OpenFS(files)
	if err != nil {
		t.Fatal(err)
	}
	defer checkpoint.Close()
	s := staleTuning{deviceOfKind(t, "cpu"), checkpoint, backend.Config{Slots: 2}, Options{CacheDir: t.TempDir()}}
	s.save(t, tuning.Settings{"queue_depth": 4})
	info, checks, warnings := s.open(t, zap.Hooks(func(entry zapcore.Entry) error {
		if weights := files["model.safetensors"].Data; entry.Level == zap.InfoLevel {
			clear(weights[len(weights)/2:])
		}
		return nil
	}))
	if passes, _ := filepath.Glob(filepath.Join(s.options.CacheDir, "checks", "*")); info.Tuning != tuning.FromDefault || checks != 1 || warnings != 1 || len(passes) != 0 {
		t.Errorf("%+v after %d checks and %d warnings, with the passes %q", info, checks, warnings, passes)
	}
}
