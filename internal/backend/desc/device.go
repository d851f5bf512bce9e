package desc

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
)

// A Device is an OpenCL device.
type Device struct {
	ID          string // "opencl:N"
	Name        string
	Kind        string // "gpu", "accelerator" or "cpu"
	Vendor      string
	Driver      string
	MemoryBytes int64
	PCIAddress  string
	// SharesMemory marks a device whose memory is the host's: an integrated GPU, or a CPU.
	SharesMemory bool

	cl *cl.Device
}

// Devices lists the devices of all platforms: discrete GPUs first, then integrated
// ones. If there is none, the error says why.
func Devices() ([]Device, error) {
	platforms, err := cl.Platforms()
	if err != nil {
		return nil, fmt.Errorf("%w; a GPU needs its maker's OpenCL driver and an ICD loader", err)
	}
	var devices []Device
	var failures []error
	for _, platform := range platforms {
		found, err := platform.Devices()
		failures = append(failures, err)
		for _, d := range found {
			devices = append(devices, Device{
				Name: d.Name, Kind: kindOf(d), Vendor: d.Vendor, Driver: d.DriverVersion,
				MemoryBytes: d.GlobalMemSize, PCIAddress: d.PCIAddress, SharesMemory: d.HostUnifiedMemory, cl: d,
			})
		}
	}
	if len(devices) == 0 {
		return nil, errors.Join(failures...)
	}
	slices.SortStableFunc(devices, better)
	for i := range devices {
		devices[i].ID = fmt.Sprintf("opencl:%d", i)
	}
	return devices, nil
}

func kindOf(d *cl.Device) string {
	switch {
	case d.Type&cl.DeviceTypeGPU != 0:
		return "gpu"
	case d.Type&cl.DeviceTypeCPU != 0:
		return "cpu"
	}
	return "accelerator"
}

// better puts NVIDIA's cards before other discrete ones, since only they have tensor core
// kernels. Vendors count compute units in pieces of different sizes, so other GPUs are
// ranked by their memory, which grows with their speed.
func better(a, b Device) int {
	rank := func(d Device) []int64 {
		kind := int64(slices.Index([]string{"cpu", "accelerator", "gpu"}, d.Kind))
		units := int64(d.cl.ComputeUnits)
		switch {
		case d.Kind != "gpu" || d.SharesMemory:
			return []int64{kind, 0, units}
		case d.cl.ComputeCapability > 0:
			return []int64{kind, 2, units}
		}
		return []int64{kind, 1, d.MemoryBytes, units}
	}
	return slices.Compare(rank(b), rank(a))
}

// wantsSerial reports whether a device is a CPU that runs one item at a time best. Mesa's
// llvmpipe does not: it imitates a GPU, and ends an item's loops without an error once they
// have made 65,535 turns in all.
func (d Device) wantsSerial() bool { return d.Kind == "cpu" && !strings.HasPrefix(d.Name, "llvmpipe") }

func (d Device) isPoCL() bool {
	return d.cl.Platform.Name == "Portable Computing Language"
}

// description names a device and its driver, for an error.
func (d Device) description() string {
	return fmt.Sprintf("%s (%s, with the driver %s %s)", d.ID, d.Name, d.cl.Platform.Name, d.Driver)
}

func (d Device) cannotRun(err error) error {
	if errors.Is(err, cl.MemObjectAllocationFailure) { // the model fits the device, or fitKV would have said so
		err = fmt.Errorf("too little of its memory is free; close other programs that use it, or cap the KV cache: %w", err)
	}
	return fmt.Errorf("%w: %s cannot run the model: %w", backend.ErrNoDevice, d.description(), err)
}

// DriverHint says how to make an NVIDIA card visible where its OpenCL driver is
// installed but not registered, as in many containers. Otherwise it is empty.
func DriverHint() string {
	devices, _ := Devices()
	return driverHint(devices, "/")
}

func driverHint(devices []Device, root string) string {
	if slices.ContainsFunc(devices, func(d Device) bool { return d.cl.ComputeCapability > 0 }) {
		return ""
	}
	const library = "libnvidia-opencl.so.1"
	if registered, _ := filepath.Glob(filepath.Join(root, "etc/OpenCL/vendors/*nvidia*.icd")); len(registered) > 0 {
		return ""
	}
	for _, folder := range []string{"usr/lib/*-linux-gnu", "usr/lib64", "usr/lib", "usr/local/nvidia/lib64"} {
		if found, _ := filepath.Glob(filepath.Join(root, folder, library)); len(found) > 0 {
			return fmt.Sprintf("NVIDIA's OpenCL driver is installed but not registered: set OCL_ICD_FILENAMES=%s, "+
				"or write that path to /etc/OpenCL/vendors/nvidia.icd", found[0])
		}
	}
	return ""
}
