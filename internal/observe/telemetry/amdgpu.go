package telemetry

import (
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/gptpipe/gptpipe/profile"
)

// amdgpu reads the files of Linux's driver for AMD GPUs. Names and units are
// from the kernel's Documentation/gpu/amdgpu (thermal and driver-misc).
type amdgpu struct {
	sysfs         fs.FS
	device, hwmon string // folders; hwmon is empty if there is none
}

// openAMDGPU reports false if that driver does not own the device.
func openAMDGPU(sysfs fs.FS, address string) (Source, bool) {
	device := path.Join("bus/pci/drivers/amdgpu", address)
	if _, err := fs.Stat(sysfs, device); err != nil {
		return nil, false
	}
	gpu := amdgpu{sysfs: sysfs, device: device}
	if monitors, _ := fs.Glob(sysfs, path.Join(device, "hwmon/hwmon*")); len(monitors) > 0 {
		gpu.hwmon = monitors[0]
	}
	return gpu, true
}

func (a amdgpu) Read() Reading {
	r := Reading{}
	a.read(r, profile.Busy, a.device, "gpu_busy_percent", 1)
	a.read(r, profile.Memory, a.device, "mem_info_vram_used", 1)
	if a.hwmon != "" {
		a.read(r, profile.Temperature, a.hwmon, "temp1_input", 1e3) // millidegrees
		// Microwatts. A card has either file, or both.
		if !a.read(r, profile.Power, a.hwmon, "power1_average", 1e6) {
			a.read(r, profile.Power, a.hwmon, "power1_input", 1e6)
		}
	}
	return r
}

// read reports false for a file that is missing, or that fails as those of a
// sleeping card do.
func (a amdgpu) read(r Reading, counter profile.Counter, dir, name string, perUnit float64) bool {
	text, err := fs.ReadFile(a.sysfs, path.Join(dir, name))
	if err != nil {
		return false
	}
	value, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return false
	}
	r[counter] = float64(value) / perUnit
	return true
}

func (amdgpu) Close() {}
