package desc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

func TestDiscreteGPUsComeFirst(t *testing.T) {
	const gib = 1 << 30
	want := []Device{
		{Name: "large GeForce", Kind: "gpu", MemoryBytes: 12 * gib, cl: &cl.Device{ComputeUnits: 60, ComputeCapability: 86}},
		{Name: "small GeForce", Kind: "gpu", MemoryBytes: 16 * gib, cl: &cl.Device{ComputeUnits: 20, ComputeCapability: 86}},
		{Name: "large Radeon", Kind: "gpu", MemoryBytes: 24 * gib, cl: &cl.Device{ComputeUnits: 48}},
		{Name: "small Arc", Kind: "gpu", MemoryBytes: 6 * gib, cl: &cl.Device{ComputeUnits: 128}},
		{Name: "Iris", Kind: "gpu", MemoryBytes: 50 * gib, SharesMemory: true, cl: &cl.Device{ComputeUnits: 96}},
		{Name: "processor", Kind: "cpu", MemoryBytes: 64 * gib, SharesMemory: true, cl: &cl.Device{ComputeUnits: 128}},
	}
	got := slices.Clone(want)
	slices.Reverse(got)
	slices.SortStableFunc(got, better)
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("device %d is %q, want %q", i, got[i].Name, want[i].Name)
		}
	}
}

func TestAnUnregisteredDriverGetsAHint(t *testing.T) {
	const library, registration = "usr/lib/x86_64-linux-gnu/libnvidia-opencl.so.1", "etc/OpenCL/vendors/nvidia.icd"
	for _, c := range []struct {
		name    string
		files   []string
		devices []Device
		hinted  bool
	}{
		{"no driver", nil, nil, false},
		{"library alone", []string{library}, []Device{{cl: &cl.Device{}}}, true},
		{"registered", []string{library, registration}, nil, false},
		{"found another way", []string{library}, []Device{{cl: &cl.Device{ComputeCapability: 90}}}, false},
	} {
		root := t.TempDir()
		for _, name := range c.files {
			path := filepath.Join(root, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		if hint := driverHint(c.devices, root); strings.Contains(hint, filepath.Join(root, library)) != c.hinted {
			t.Errorf("%s: the hint is %q", c.name, hint)
		}
	}
}

func TestTooLittleMemoryGivesBothSizes(t *testing.T) {
	device, checkpoint := deviceOfKind(t, "cpu"), random(t, tinyModel)
	config := backend.Config{Slots: 2, Logger: zap.NewNop()}
	least := LeastBytes(device, tinyModel, config)
	_, err := New(device, checkpoint, config, Options{MemoryBytes: least - 1})
	if want := fmt.Sprintf("needs %d bytes", least); !errors.Is(err, backend.ErrNoDevice) ||
		!strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), fmt.Sprint(least-1)) {
		t.Errorf("New: %v; want ErrNoDevice that says %q and what is available", err, want)
	}
}

func TestMemoryThatOthersHoldIsNotBlamedOnTheTuning(t *testing.T) {
	s := newStart(t, deviceOfKind(t, "cpu"), tinyModel, backend.Config{Slots: 2})
	s.saveStale(t, tuning.Settings{"queue_depth": 2})
	s.options.testHooks.allocateErr = &cl.Error{Call: "clEnqueueFillBuffer", Code: cl.MemObjectAllocationFailure}
	if o := s.open(); !errors.Is(o.err, backend.ErrNoDevice) || !strings.Contains(o.err.Error(), "memory is free") || o.warnings > 0 {
		t.Error(o)
	}
}

func TestAFailedBandwidthProbeLeavesTheDeviceUsable(t *testing.T) {
	b, err := New(deviceOfKind(t, "cpu"), random(t, tinyModel), backend.Config{Slots: 1, Logger: zap.NewNop()}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	before := decode(t, b, 1, 3)

	b.device.MemoryBytes = 0 // the driver refuses a buffer that is sized from this
	if _, err := b.ReadBandwidth(); !errors.As(err, new(*cl.Error)) || errors.Is(err, backend.ErrDeviceLost) {
		t.Errorf("ReadBandwidth: %v; want the driver's error, and no lost device", err)
	}
	if after := decode(t, b, 1, 3); len(after) != 3 || !slices.EqualFunc(after, before, sameBits) {
		t.Errorf("the results were %v, and are %v after the failure", before, after)
	}
}
