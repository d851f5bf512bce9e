//go:build !noopencl && linux && (amd64 || arm64)

package telemetry

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/gptpipe/gptpipe/profile"
)

// fakeNVML has one GPU, with layouts and units as in NVIDIA's own bindings.
// users counts initialisations that were not shut down.
func fakeNVML(users *int) map[string]any {
	const handle, invalidArgument, notFound = 77, 2, 6
	return map[string]any{
		"nvmlInit_v2":  func() int { *users++; return 0 },
		"nvmlShutdown": func() int { *users--; return 0 },
		"nvmlDeviceGetHandleByPciBusId_v2": func(address *byte, device *uintptr) int {
			if unix.BytePtrToString(address) != "0000:3b:00.0" {
				return notFound
			}
			*device = handle
			return 0
		},
		"nvmlDeviceGetUtilizationRates": func(_ uintptr, u *[2]uint32) int { *u = [2]uint32{98, 31}; return 0 },
		"nvmlDeviceGetTemperature":      func(_, _ uintptr, celsius *uint32) int { *celsius = 44; return 0 },
		"nvmlDeviceGetPowerUsage":       func(_ uintptr, milliwatts *uint32) int { *milliwatts = 312500; return 0 },
		"nvmlDeviceGetTemperatureV": func(_ uintptr, t *[3]uint32) int {
			if t[0] != 0x0100000C || t[1] != 0 {
				return invalidArgument
			}
			t[2] = 45
			return 0
		},
		"nvmlDeviceGetMemoryInfo_v2": func(device uintptr, memory *[5]uint64) int {
			if device != handle || uint32(memory[0]) != 0x02000028 {
				return invalidArgument
			}
			copy(memory[1:], []uint64{1000, 100, 600, 300})
			return 0
		},
	}
}

func attachFake(functions map[string]any, address string) (Source, error) {
	return attachNVML(func(name string) (uintptr, error) {
		if functions[name] == nil {
			return 0, errors.New("absent")
		}
		return purego.NewCallback(functions[name]), nil
	}, address)
}

func TestNVMLGivesWhatTheCardHas(t *testing.T) {
	var users int
	functions := fakeNVML(&users)
	source, err := attachFake(functions, "0000:3b:00.0")
	if err != nil {
		t.Fatal(err)
	}
	if got, want := source.Read(), (Reading{profile.Busy: 98, profile.Temperature: 44, profile.Power: 312.5, profile.Memory: 300}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	const notSupported = 3
	functions["nvmlDeviceGetPowerUsage"] = func() int { return notSupported }
	delete(functions, "nvmlDeviceGetMemoryInfo_v2")
	delete(functions, "nvmlDeviceGetTemperature")
	if got, want := source.Read(), (Reading{profile.Busy: 98, profile.Temperature: 45}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	source.Close()
	if users != 0 {
		t.Errorf("%d users are left", users)
	}
}

func TestNVMLRefusesAnotherAddress(t *testing.T) {
	var users int
	_, err := attachFake(fakeNVML(&users), "0000:3c:00.0")
	if err == nil || !strings.Contains(err.Error(), "status 6 (no such GPU)") || users != 0 {
		t.Errorf("error is %v, with %d users left", err, users)
	}
}
