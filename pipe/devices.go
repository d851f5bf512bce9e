package pipe

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/model"
)

const (
	cpuID    = "cpu"
	openCLID = "opencl"
)

// A machine is the devices that there are. Tests make up their own.
type machine struct {
	// openCL loads the driver and lists its devices, GPUs first. The note says
	// why some or all may be missing.
	openCL func() (devices []Device, note string)
	// open builds a back end within the device's MemoryBytes.
	open func(Device, *model.Checkpoint, backend.Config, Config) (backend.Backend, error)
	// leastBytes returns the least memory with which open succeeds on an OpenCL
	// device.
	leastBytes func(Device, model.Config, backend.Config) int64
	// integrated reports whether a GPU's memory is the host's.
	integrated func(Device) bool
}

// Devices lists the OpenCL devices, discrete GPUs first, and then "cpu". The note,
// if not empty, says why OpenCL devices are missing and what may mend that.
func Devices() (devices []Device, note string) {
	devices, note = thisMachine().openCL()
	return append(devices, cpuDevice()), note
}

// find returns the devices of a comma-separated list. A list of only "cpu" does
// not load the driver.
func (m machine) find(list string) ([]Device, error) {
	var found []Device
	for name := range strings.SplitSeq(list, ",") {
		d, err := m.findOne(strings.ToLower(strings.TrimSpace(name)))
		if err != nil {
			return nil, err
		}
		found = append(found, d)
	}
	return found, nil
}

func (m machine) findOne(name string) (Device, error) {
	if name == cpuID {
		return cpuDevice(), nil
	}
	kind, number, numbered := strings.Cut(name, ":")
	index, err := strconv.ParseUint(number, 10, 31)
	if kind != openCLID || numbered && err != nil {
		return Device{}, fmt.Errorf("%w: %q; use cpu, opencl or opencl:N, or a comma-separated list of them", ErrNoDevice, name)
	}
	devices, note := m.openCL()
	if int(index) < len(devices) {
		return devices[index], nil
	}
	var present []string
	for _, d := range append(devices, cpuDevice()) {
		present = append(present, fmt.Sprintf("%s (%s)", d.ID, d.Name))
	}
	if note != "" {
		note = "; " + note
	}
	return Device{}, fmt.Errorf("%w: %q; this machine has %s%s", ErrNoDevice, name, strings.Join(present, ", "), note)
}

// blamesInput reports whether a load would fail on any device.
func blamesInput(err error) bool {
	return errors.Is(err, ErrInvalid) || errors.Is(err, fs.ErrClosed)
}
