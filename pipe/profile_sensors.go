package pipe

import (
	"fmt"
	"slices"
	"time"

	"github.com/gptpipe/gptpipe/internal/observe/recorder"
	"github.com/gptpipe/gptpipe/internal/observe/telemetry"
)

// samplingInterval is about as often as any vendor's counters change.
const samplingInterval = 100 * time.Millisecond

// sensors are the sources of a profile's telemetry.
type sensors struct {
	devices []Device
	sources []telemetry.Source // one for each device
	notes   []string           // on what was selected and cannot be read
}

// openSensors opens what it can of a selection. It lists the OpenCL devices,
// which loads the driver, only if the selection may include one.
func openSensors(
	selection telemetry.Selection, stages []Stage,
	openCL func() ([]Device, string), openGPU func(address string) (telemetry.Source, error),
) *sensors {
	s := new(sensors)
	if selection.Off {
		return s
	}
	var devices []Device
	inUse := !selection.All && len(selection.Ranges) == 0
	if !inUse || slices.ContainsFunc(stages, func(s Stage) bool { return s.Device != cpuID }) {
		devices, _ = openCL()
	}
	for number, d := range devices {
		used := slices.ContainsFunc(stages, func(s Stage) bool { return s.Device == d.ID })
		// An OpenCL device that is the CPU works within this process.
		if wanted := selection.Lists(number) || inUse && used; !wanted || d.Kind == "cpu" {
			continue
		}
		if source, err := openGPU(d.PCIAddress); err != nil {
			s.notes = append(s.notes, fmt.Sprintf("No telemetry from %s: %v.", d.ID, err))
		} else {
			s.devices, s.sources = append(s.devices, d), append(s.sources, source)
		}
	}
	if selection.Beyond(len(devices)) {
		s.notes = append(s.notes, fmt.Sprintf("No telemetry from opencl:%d or later: there is no such device.", len(devices)))
	}
	s.devices = append(s.devices, Device{ID: recorder.Host, Name: "this process"})
	s.sources = append(s.sources, telemetry.OpenProcess())
	return s
}

// start samples into r until stop, which closes the sensors and returns the notes.
func (s *sensors) start(r *recorder.Recorder) (stop func() []string) {
	for _, d := range s.devices {
		r.AddDevice(d.ID, d.Name)
	}
	sampler := telemetry.Start(s.sources, samplingInterval, r.AddReading)
	return func() []string {
		if !sampler.Stop() {
			return append(s.notes, "Telemetry may end early: a driver stopped answering.")
		}
		return s.notes
	}
}

// close is for sensors that were never started.
func (s *sensors) close() {
	for _, source := range s.sources {
		source.Close()
	}
}
