package desc

import (
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/model"
)

func TestTunedSettingsThatDoNotSuitTheDeviceGiveWayToTheDefaults(t *testing.T) {
	device := deviceOfKind(t, "cpu")
	smaller := *device.cl
	smaller.MaxWorkGroupSize, device.cl = 256, &smaller
	checkpoint, err := model.Random(model.Config{Vocab: 16, Context: 16, Width: 64, Heads: 1, Blocks: 1, Inner: 64}, 1)
	if err != nil {
		t.Fatal(err)
	}
	core, log := observer.New(zap.WarnLevel)
	config := backend.Config{Slots: 1, Logger: zap.New(core)}
	options := Options{CacheDir: t.TempDir(), testHooks: testHooks{path: tuning.Portable}}
	key, err := TuningKey(device, checkpoint.Config(), config, options)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := tuning.Save(tuning.Result{Key: key, Settings: tuning.Settings{"vector_group": 384}}, options.CacheDir); err != nil {
		t.Fatal(err)
	}
	b, err := New(device, checkpoint, config, options)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	if got := b.Info().Tuning; got != tuning.FromDefault || log.FilterMessageSnippet("do not suit").Len() != 1 {
		t.Errorf("the tuning is %q, and the log has %v", got, log.All())
	}
}
