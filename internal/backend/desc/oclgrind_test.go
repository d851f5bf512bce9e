package desc

import (
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/conformance"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/testing/testenv"
	"github.com/gptpipe/gptpipe/model"
)

// simulate runs a test again in a process whose only OpenCL device is Oclgrind,
// and returns what that reported; it exits with 0 whatever it finds. In that
// process it calls run.
func simulate(t *testing.T, run func(Device), settings ...string) (findings string) {
	t.Helper()
	if os.Getenv("OCLGRIND_LOG") != "" {
		devices, err := Devices()
		if err != nil {
			t.Fatal(err)
		}
		run(devices[0])
		return ""
	}
	testenv.Slow(t)
	drivers, _ := filepath.Glob("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
	if len(drivers) == 0 {
		testenv.Missing(t, "Oclgrind is not installed")
	}
	log := filepath.Join(t.TempDir(), "log")
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	child.Args = append(child.Args, fmt.Sprint("-exhaustive=", *exhaustive))
	child.Env = append(os.Environ(), "CI=true", "OCL_ICD_VENDORS="+drivers[0], "OCL_ICD_FILENAMES=", "OCLGRIND_LOG="+log)
	child.Env = append(child.Env, settings...)
	if output, err := child.CombinedOutput(); err != nil {
		t.Errorf("under Oclgrind: %v\n%s", err, output)
	}
	found, err := os.ReadFile(log)
	if err != nil {
		t.Fatal(err)
	}
	return string(found)
}

const findRaces = "OCLGRIND_DATA_RACES=1"

// sideBySide lets the two groups of a simulated fused launch run at once.
var sideBySide = []string{"OCLGRIND_NUM_THREADS=2"}

// smallGroups are the GPU's settings at a size that a simulator can bear.
func smallGroups() tuning.Settings {
	return tuning.Settings{
		"vector_group": 64, "vector_rows": 2, "attention_group": 64, "select_group": 64, "norm_group": 32,
		"small_rows": 32, "small_columns": 32, "small_warp_rows": 16, "small_depth": 32, "small_stages": 1,
		"large_rows": 32, "large_columns": 64, "large_warp_rows": 16, "large_warp_columns": 64,
		"large_depth": 16, "large_stages": 3, "attention_warps": 1, "attention_keys": 16,
	}
}

func simulatedFusion() Options {
	settings := smallGroups()
	maps.Copy(settings, tuning.Settings{"solo_warps": 4, "solo_early": 0, "batch_warps": 4})
	return Options{Settings: settings, testHooks: testHooks{path: tuning.Tensor, groups: 2, maxSpins: math.MaxInt32}}
}

func TestOclgrindFindsNoFault(t *testing.T) {
	for _, c := range []struct {
		name        string
		options     Options
		model       string
		precision   model.Precision
		environment []string
	}{
		{"portable_f32", Options{Settings: smallGroups()}, "odd", model.F32, []string{findRaces}},
		{"portable_int8", Options{Settings: smallGroups()}, "round", model.Int8, []string{findRaces}},
		{"tensor_twins", Options{Launch: Coils, Settings: smallGroups(), testHooks: testHooks{path: tuning.Tensor}}, "odd", model.F16, []string{findRaces}},
		// The groups of a fused launch race on purpose, so only their accesses are checked.
		{"fused_f16", simulatedFusion(), "odd", model.F16, sideBySide},
		{"fused_int8", simulatedFusion(), "round", model.Int8, sideBySide},
		{"fused_int4", simulatedFusion(), "round", model.Int4, sideBySide},
		{"fused_stored", simulatedFusion(), "stored", model.Stored, sideBySide},
		{"tensor_twins_int4", Options{Launch: Coils, Settings: smallGroups(), testHooks: testHooks{path: tuning.Tensor}}, "round", model.Int4, []string{findRaces}},
		{"fused_qwen", simulatedFusion(), "qwen", model.F16, sideBySide},
		{"fused_neox", simulatedFusion(), "neox", model.F16, sideBySide},
		{"tensor_twins_qwen", Options{Launch: Coils, Settings: smallGroups(), testHooks: testHooks{path: tuning.Tensor}}, "qwen", model.F16, []string{findRaces}},
	} {
		if !*exhaustive && slices.Contains([]string{"tensor_twins", "fused_f16", "fused_neox", "fused_int4", "fused_stored"}, c.name) {
			continue // each takes a minute, and another case runs its kernels on another model
		}
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			findings := simulate(t, func(device Device) {
				options, ran := c.options, make(map[string]bool)
				options.testHooks.launched = func(k *kernel) { ran[fmt.Sprint(k.handle.Name, k.rows)] = true }
				suite := conformance.Options{Tier: conformance.Tiny, Models: []string{c.model}, Precisions: []model.Precision{c.precision}}
				if c.name == "fused_f16" {
					suite.Blocks = 6 // the hand-off's buffers are then erased and used again
				}
				conformance.Run(t, opener(t, device, options), suite)
				if fused := strings.HasPrefix(c.name, "fused"); ran["decode_cycle8"] != fused || ran["decode_cycle16"] != fused {
					t.Errorf("the kernels that ran are %v", ran)
				}
			}, c.environment...)
			if findings != "" {
				t.Errorf("Oclgrind reports:\n%.4000s", findings)
			}
		})
	}
}

func TestOclgrindFindsARace(t *testing.T) {
	findings := simulate(t, func(device Device) {
		b, err := New(device, random(t, tinyModel), backend.Config{Slots: 1, Logger: zap.NewNop()}, Options{Settings: smallGroups()})
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		// Two rows of groups, where the kernel expects one, write the same memory.
		b.launch(new(submission), b.kernels.coils[0].qkv.norm, backend.QKV, 0, 1, 2)
	}, findRaces, "OCLGRIND_UNIFORM_WRITES=1")
	if os.Getenv("OCLGRIND_LOG") == "" && !strings.Contains(findings, "data race") {
		t.Errorf("Oclgrind reports %q", findings)
	}
}

// Oclgrind offers just the 32 KiB of local memory that OpenCL promises.
func TestPortableDefaultsFitAnyDevice(t *testing.T) {
	simulate(t, func(device Device) {
		b, err := New(device, random(t, tinyModel), backend.Config{Slots: 1, Logger: zap.NewNop()}, Options{Settings: tuning.Settings{}})
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		if device.cl.LocalMemSize != 32<<10 || b.kernels.coils[0].flashAttention.rows != b.settings["attention_warp_rows"]*b.settings["attention_warps"] {
			t.Errorf("with %d bytes of local memory, attention's tiles are not the default", device.cl.LocalMemSize)
		}
	})
}
