package desc

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/gptpipe/gptpipe/cl"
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

	cl *cl.Device
}

// Devices lists the devices of all platforms: GPUs first, and among them those
// with the most compute units. If there is none, the error says why.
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
				MemoryBytes: d.GlobalMemSize, PCIAddress: d.PCIAddress, cl: d,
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

// better puts NVIDIA's cards before other GPUs, because an integrated GPU beside
// one counts its compute units in far smaller pieces.
func better(a, b Device) int {
	kinds := []string{"gpu", "accelerator", "cpu"}
	return cmp.Or(
		slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind),
		min(b.cl.ComputeCapability, 1)-min(a.cl.ComputeCapability, 1),
		b.cl.ComputeUnits-a.cl.ComputeUnits)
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
