package desc

import (
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/conformance"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/testing/testenv"
	"github.com/gptpipe/gptpipe/model"
)

// deviceOfKind returns the first OpenCL "cpu" or "gpu".
func deviceOfKind(t testing.TB, kind string) Device {
	t.Helper()
	if kind == "gpu" {
		testenv.GPU(t)
	}
	testenv.OpenCL(t)
	devices, err := Devices()
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range devices {
		if d.Kind == kind {
			return d
		}
	}
	testenv.Missing(t, "no OpenCL %s", kind)
	return Device{}
}

// opener opens back ends on which any warning fails the test, so that a fused
// launch cannot pass by falling back to coils.
func opener(t *testing.T, device Device, options Options) conformance.Open {
	logger := zaptest.NewLogger(t, zaptest.Level(zap.WarnLevel), zaptest.WrapOptions(zap.Hooks(func(zapcore.Entry) error {
		t.Fail()
		return nil
	})))
	return func(c *model.Checkpoint, config backend.Config) (backend.Backend, error) {
		config.Logger = logger
		return New(device, c, config, options)
	}
}

func TestConformanceOnCPU(t *testing.T) {
	conformance.Run(t, opener(t, deviceOfKind(t, "cpu"), Options{}), conformance.Options{})
}

func TestConformanceOfGPUKernelsOnCPU(t *testing.T) {
	options := Options{testHooks: testHooks{path: tuning.Portable}}
	conformance.Run(t, opener(t, deviceOfKind(t, "cpu"), options), conformance.Options{
		Models: []string{"odd"}, Precisions: []model.Precision{model.F16},
	})
}

func TestConformanceOnGPU(t *testing.T) {
	device := deviceOfKind(t, "gpu")
	for tierName, tier := range map[string]conformance.Tier{"normal": conformance.Normal, "large": conformance.Large} {
		for _, name := range conformance.Models(tier) {
			t.Run(tierName+"_"+name, func(t *testing.T) {
				options := conformance.Options{Tier: tier, Models: []string{name}, Answers: new(conformance.Answers)}
				cache := t.TempDir()
				for launchName, launch := range map[string]Launch{"auto": Automatic, "coils": Coils, "portable": PortableCoils} {
					t.Run(launchName, func(t *testing.T) {
						conformance.Run(t, opener(t, device, Options{Launch: launch, CacheDir: cache}), options)
					})
				}
			})
		}
	}
}
