package pipe

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc"
	"github.com/gptpipe/gptpipe/model"
)

// cappedMachine is this machine with less memory on each OpenCL device.
func cappedMachine(bytes int64) machine {
	m := thisMachine()
	m.openCL = func() ([]Device, string) {
		devices, note := openCLDevices()
		for i := range devices {
			devices[i].MemoryBytes = bytes
		}
		return devices, note
	}
	return m
}

func TestAModelTooLargeForEitherDeviceRunsOnBoth(t *testing.T) {
	config := smallConfig(t, "pocl,pocl")
	checkpoint := smallModel(t)
	devices, _ := thisMachine().find(config.Device)
	needed := leastBytes(devices[0], checkpoint.Config(), backend.Config{Weights: config.Weights, Slots: config.MaxRunning})
	available := needed * 9 / 10

	for _, d := range devices {
		alone := config
		alone.Device = d.ID
		_, err := open(checkpoint, alone, cappedMachine(available))
		if !errors.Is(err, ErrNoDevice) || !strings.Contains(err.Error(), fmt.Sprint(needed)) || !strings.Contains(err.Error(), fmt.Sprint(available)) {
			t.Errorf("on %s: %v; want ErrNoDevice with %d and %d", d.ID, err, needed, available)
		}
		t.Log(err)
	}
	want := runAll(t, mustOpen(t, checkpoint, smallConfig(t, "cpu"), thisMachine()), mixedJobs())
	p := mustOpen(t, checkpoint, config, cappedMachine(available))
	t.Logf("%+v", p.Info().Stages)
	agree(t, runAll(t, p, mixedJobs()), want)
}

// cappedAllocations is this machine with a smaller largest allocation on each
// OpenCL device.
func cappedAllocations(bytes int64) machine {
	m := thisMachine()
	m.open = func(d Device, checkpoint *model.Checkpoint, part backend.Config, config Config) (backend.Backend, error) {
		if d.ID == cpuID {
			return openDevice(d, checkpoint, part, config)
		}
		device, err := descDevice(d)
		if err != nil {
			return nil, err
		}
		options := descOptions(d, config)
		options.MaxAllocBytes = bytes
		return desc.New(device, checkpoint, part, options)
	}
	return m
}

func TestASplitMasterChangesNoResult(t *testing.T) {
	const largest = 160 << 10 // the largest tensor takes 144 KiB
	for _, kinds := range []string{"pocl", "pocl,pocl", "gpu", "gpu,cpu"} {
		t.Run(kinds, func(t *testing.T) {
			config := smallConfig(t, kinds)
			if strings.Contains(kinds, ",") {
				config.StageBlocks = []int{3, 3}
			}
			if _, err := open(smallModel(t), config, cappedAllocations(largest/2)); !errors.Is(err, ErrUnsupported) {
				t.Fatalf("with no room for the largest tensor: %v", err)
			}
			p := mustOpen(t, smallModel(t), config, cappedAllocations(largest))
			if bytes := p.Info().Stages[0].WeightBytes; bytes < 3*largest {
				t.Errorf("a master of %d bytes is hardly split", bytes)
			}
			got, want := runAll(t, p, mixedJobs()), runAll(t, mustOpen(t, smallModel(t), config, thisMachine()), mixedJobs())
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		})
	}
}
