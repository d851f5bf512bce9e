package pipe

// This file is the only one that knows the back ends of single devices.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/klauspost/cpuid/v2"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu"
	"github.com/gptpipe/gptpipe/internal/backend/desc"
	"github.com/gptpipe/gptpipe/model"
)

func thisMachine() machine {
	return machine{openCL: openCLDevices, open: openDevice, leastBytes: leastBytes, integrated: integrated}
}

func cpuDevice() Device {
	return Device{ID: cpuID, Name: cpu.Name(), Kind: "cpu", Vendor: cpuid.CPU.VendorString}
}

func openCLDevices() (devices []Device, note string) {
	found, err := desc.Devices()
	for _, d := range found {
		devices = append(devices, Device{
			ID: d.ID, Name: d.Name, Kind: d.Kind, Vendor: d.Vendor, Driver: d.Driver,
			MemoryBytes: d.MemoryBytes, PCIAddress: d.PCIAddress,
		})
	}
	var notes []string
	if err != nil {
		notes = strings.Split(err.Error(), "\n") // a line for each platform
	}
	if hint := desc.DriverHint(); hint != "" {
		notes = append(notes, hint)
	}
	return devices, strings.Join(notes, "; ")
}

// descDevice returns the driver's handle of a device from openCLDevices.
func descDevice(d Device) (desc.Device, error) {
	found, _ := desc.Devices()
	i := slices.IndexFunc(found, func(other desc.Device) bool { return other.ID == d.ID })
	if i < 0 {
		return desc.Device{}, fmt.Errorf("%w: %s (%s) has disappeared", ErrNoDevice, d.ID, d.Name)
	}
	return found[i], nil
}

func leastBytes(d Device, m model.Config, part backend.Config) int64 {
	device, err := descDevice(d)
	if err != nil {
		return 0 // opening it will say so
	}
	return desc.LeastBytes(device, m, part)
}

func integrated(d Device) bool {
	device, err := descDevice(d)
	return err == nil && device.SharesMemory
}

func openDevice(d Device, checkpoint *model.Checkpoint, part backend.Config, config Config) (backend.Backend, error) {
	if d.ID == cpuID {
		return cpu.New(checkpoint, part, cpu.Options{Threads: config.Threads})
	}
	device, err := descDevice(d)
	if err != nil {
		return nil, err
	}
	return desc.New(device, checkpoint, part, descOptions(d, config))
}

func descOptions(d Device, config Config) desc.Options {
	return desc.Options{Launch: desc.Launch(config.Launch), CacheDir: config.CacheDir, MemoryBytes: d.MemoryBytes}
}
