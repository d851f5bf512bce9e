package desc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/backend/knownanswer"
	"github.com/gptpipe/gptpipe/model"
)

// A start is all that New is given, with a cache that lasts from one call to the next.
type start struct {
	device     Device
	checkpoint *model.Checkpoint
	config     backend.Config
	options    Options
}

func newStart(t *testing.T, device Device, m model.Config, config backend.Config) start {
	t.Helper()
	return start{device, random(t, m), config, Options{CacheDir: t.TempDir()}}
}

// saveStale puts settings in the cache as if they had been tuned for other kernels.
func (s start) saveStale(t *testing.T, settings tuning.Settings) {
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

// An outcome is what a start did.
type outcome struct {
	backend.Info
	err                      error
	checks, warnings, passes int // the last counts the records in the cache
	log                      []observer.LoggedEntry
}

func (s start) open() (o outcome) {
	core, log := observer.New(zap.InfoLevel)
	s.config.Logger = zap.New(core)
	b, err := New(s.device, s.checkpoint, s.config, s.options)
	if o.err = err; err == nil {
		o.Info, o.err = b.Info(), b.Close()
	}
	passes, _ := filepath.Glob(filepath.Join(s.options.CacheDir, "checks", "*"))
	o.checks, o.warnings = log.FilterMessageSnippet("checking").Len(), log.FilterLevelExact(zap.WarnLevel).Len()
	o.passes, o.log = len(passes), log.All()
	return o
}

func (o outcome) String() string {
	return fmt.Sprintf("%+v, error %v, after %d checks and %d warnings, with %d passes recorded; the log has %v",
		o.Info, o.err, o.checks, o.warnings, o.passes, o.log)
}

var twoBlocks = model.Config{Vocab: 200, Context: 64, Width: 64, Heads: 1, Blocks: 2, Inner: 64, Epsilon: 1e-5}

func TestABuildIsCheckedOnce(t *testing.T) {
	for name, config := range map[string]backend.Config{
		"whole": {Slots: 2}, "first stage": {Slots: 2, Blocks: 1}, "last stage": {Slots: 2, FirstBlock: 1},
	} {
		s, launches := newStart(t, deviceOfKind(t, "cpu"), twoBlocks, config), 0
		s.options.testHooks.launched = func(*kernel) { launches++ }
		if o := s.open(); o.err != nil || o.checks != 1 || o.warnings != 0 || o.passes != 1 || launches == 0 {
			t.Errorf("%s, first start: %v", name, o)
		}
		launches = 0
		if o := s.open(); o.err != nil || o.checks != 0 || launches != 0 {
			t.Errorf("%s, second start: %d launches; %v", name, launches, o)
		}
		s.device.Driver += " and later"
		if o := s.open(); o.err != nil || o.checks != 1 || o.passes != 2 {
			t.Errorf("%s, with another driver: %v", name, o)
		}
	}
}

func TestAStaleTuningIsCheckedAndUsed(t *testing.T) {
	s := newStart(t, deviceOfKind(t, "cpu"), twoBlocks, backend.Config{Slots: 2})
	s.saveStale(t, tuning.Settings{"queue_depth": 4})
	if o := s.open(); o.Tuning != tuning.FromUser || o.Depth != 4 || o.checks != 1 || o.warnings != 0 {
		t.Error(o)
	}
}

func TestTheTuningOfVersion1IsUsedOnGPU(t *testing.T) {
	var old tuning.Result
	if err := tuning.ReadYAML(os.DirFS("tuning/testdata/v1/tuning"), "c84cf11b68aadede.yaml", &old); err != nil {
		t.Fatal(err)
	}
	s := newStart(t, deviceOfKind(t, "gpu"), smallModel, backend.Config{Weights: model.F16, Slots: 64})
	if PathOf(s.device, s.config.Weights, s.options.Launch) != old.Key.Path {
		t.Skipf("%s has no tensor cores", s.device.Name)
	}
	s.saveStale(t, old.Settings)
	if o := s.open(); o.Tuning != tuning.FromUser || o.checks != 1 || o.warnings != 0 {
		t.Error(o)
	}
}

func TestATuningWithWrongAnswersGivesWayToTheDefaults(t *testing.T) {
	s := newStart(t, deviceOfKind(t, "cpu"), twoBlocks, backend.Config{Slots: 2})
	s.saveStale(t, tuning.Settings{"vector": 8})
	s.options.testHooks.damageSource = func(source string) string {
		if !strings.Contains(source, "#define VECTOR 8\n") {
			return source
		}
		return strings.Replace(source, "at += VECTOR", "at += 2 * VECTOR", 1)
	}
	if o := s.open(); o.Tuning != tuning.FromDefault || o.checks != 2 || o.warnings != 1 || o.passes != 1 {
		t.Error(o)
	}
}

// With no epsilon, the norm of a single value is 0 / 0.
func TestAModelWithNoRightAnswersBlamesNoDeviceAndEarnsNoPass(t *testing.T) {
	m := model.Config{Vocab: 2, Context: 2, Width: 1, Heads: 1, Blocks: 1, Inner: 1}
	if o := newStart(t, deviceOfKind(t, "cpu"), m, backend.Config{Slots: 2}).open(); o.err != nil || o.warnings != 1 || o.passes != 0 {
		t.Error(o)
	}
}

func TestARefusalNamesTheDriverAndIsNotRemembered(t *testing.T) {
	s := newStart(t, deviceOfKind(t, "cpu"), twoBlocks, backend.Config{Slots: 2})
	if o := s.open(); o.passes != 1 {
		t.Fatal(o)
	}
	// The pass of the right build does not hold for this one.
	s.options.testHooks.damageSource = func(source string) string {
		return strings.Replace(source, "row->position * WIDTH", "row->position / 4 * WIDTH", 1)
	}
	o := s.open()
	if !errors.Is(o.err, backend.ErrNoDevice) || errors.Is(o.err, backend.ErrDeviceLost) || o.passes != 1 {
		t.Fatal(o)
	}
	for _, want := range []string{s.device.cl.Platform.Name, s.device.Driver, "known-answer check"} {
		if !strings.Contains(o.err.Error(), want) {
			t.Errorf("%q does not say %q", o.err, want)
		}
	}
}

func TestMegakernelsThatTheCheckCouldNotRunAreNotUsed(t *testing.T) {
	simulate(t, func(device Device) {
		for name, hinder := range map[string]func(*start) (undo func()){
			"busy": func(*start) func() {
				device.cl.Exclusive().Lock()
				return device.cl.Exclusive().Unlock
			},
			"timed out": func(s *start) func() {
				s.options.testHooks.stalls, s.options.testHooks.maxSpins = func() bool { return true }, 256
				return func() {}
			},
		} {
			s := simulatedStart(t, device)
			undo := hinder(&s)
			o := s.open()
			if undo(); o.err != nil || o.Method != "coils" || !strings.Contains(o.WhyCoils, name) || o.passes != 0 {
				t.Errorf("%s: %v", name, o)
			}
			if !device.cl.Exclusive().TryLock() {
				t.Fatalf("%s: the device's lock is still held", name)
			}
			device.cl.Exclusive().Unlock()
		}
	}, sideBySide...)
}

// simulatedStart fuses by the megakernels' twins, on a model whose check a simulator can bear.
func simulatedStart(t *testing.T, device Device) start {
	m := tinyModel
	m.Context = 2
	device.Kind = "cpu" // its speed is not measured
	s, fusion := newStart(t, device, m, backend.Config{Slots: 1}), simulatedFusion()
	s.options.testHooks = fusion.testHooks
	s.saveStale(t, fusion.Settings)
	return s
}

// The CPU back end's own int8 also rounds the matmuls' inputs and the LM head. That would use up
// the whole tolerance on a model such as Pythia.
func TestTheReferenceHasTheDevicesInt8Weights(t *testing.T) {
	m := twoBlocks
	m.Heads = 2 // so that a head is shorter than a block of weights
	checkpoint, config := random(t, m), backend.Config{Weights: model.Int8, Slots: 1, Logger: zap.NewNop()}
	b, err := New(deviceOfKind(t, "cpu"), checkpoint, config, Options{Settings: tuning.Settings{}})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	texts, probes := knownanswer.NewTexts(m.Vocab, m.Context), make([]knownanswer.Probe, 1)
	probes[0].AddRun(texts, knownanswer.Place{}, m.Context, 0, knownanswer.PageRange(0, m.Context))
	for row := range m.Context {
		probes[0].AddPick(texts, backend.Pick{Want: backend.WantScore, Row: row})
	}
	reference, err := knownanswer.NewReference(t.Context(), checkpoint, config, texts)
	if err := errors.Join(err, knownanswer.Run(b, b.limits, probes)); err != nil {
		t.Fatal(err)
	}
	if got := reference.Deviation(knownanswer.Answers(probes...)); !got.Within(knownanswer.Deviation{LogProb: 0.01}) {
		t.Errorf("log-probabilities are off by up to %g", got.LogProb)
	}
}
