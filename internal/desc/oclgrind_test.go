package desc

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/internal/backend/conformance"
	"github.com/gptpipe/gptpipe/internal/testenv"
	"github.com/gptpipe/gptpipe/internal/tuning"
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
	drivers, _ := filepath.Glob("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
	if len(drivers) == 0 {
		testenv.Missing(t, "Oclgrind is not installed")
	}
	log := filepath.Join(t.TempDir(), "log")
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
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

func TestOclgrindFindsNoFault(t *testing.T) {
	const races = "OCLGRIND_DATA_RACES=1"
	for _, c := range []struct {
		name       string
		options    Options
		precisions []model.Precision
		settings   []string
	}{
		{"portable", Options{Settings: tuning.Settings{"select_group": 64, "attention_group": 64}}, nil, []string{races}},
		// Groups of a fused launch race on purpose, so only their accesses are checked.
		{"fused", Options{
			Settings: tuning.Settings{"select_group": 64, "solo_warps": 4, "batch_warps": 4, "solo_ring": 2, "batch_strip": 3},
			trial:    trial{path: tuning.Tensor, groups: 2, patience: 1 << 30},
		}, []model.Precision{model.F16, model.Int8}, []string{"OCLGRIND_NUM_THREADS=2", "OCLGRIND_LOCAL_MEM_SIZE=131072"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			findings := simulate(t, func(device Device) {
				conformance.Run(t, opener(t, device, c.options), conformance.Options{Tier: conformance.Tiny, Precisions: c.precisions})
			}, c.settings...)
			if findings != "" {
				t.Errorf("Oclgrind reports:\n%.4000s", findings)
			}
		})
	}
}
