package pipe

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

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

func TestAContextIsShortenedToItsCapAndToWhatFits(t *testing.T) {
	const full = 1 << 15
	checkpoint := randomModel(t, model.Config{Vocab: toyVocab, Context: full, Width: 16, Heads: 1, Blocks: 2, Inner: 16})
	roomy := mustOpen(t, checkpoint, Config{Device: cpuID}, thisMachine())
	pageBytes := roomy.Info().PageBytes
	roomy.Close()
	for name, c := range map[string]struct {
		config         Config
		context, warns int
	}{
		"by default":             {Config{}, full, 0},
		"a cap":                  {Config{Context: 100, KVBytes: 1}, 100, 0},
		"a cap past the model's": {Config{Context: 2 * full}, full, 0},
		"little memory":          {Config{KVBytes: 201 * pageBytes}, 200 * backend.PageSize, 1},
		"hardly any":             {Config{KVBytes: 1, Stages: 2}, backend.LeastContext, 1},
	} {
		t.Run(name, func(t *testing.T) {
			core, warnings := observer.New(zap.WarnLevel)
			c.config.Device, c.config.Logger = cpuID, zap.New(core)
			p := mustOpen(t, checkpoint, c.config, thisMachine())
			defer p.Close()
			if info := p.Info(); info.Model.Context != c.context || info.FullContext != full || warnings.Len() != c.warns {
				t.Fatalf("opened as %+v, with the warnings %v", info, warnings.All())
			}
			if _, err := p.Run(t.Context(), generation(0, c.context+1, 1)); !errors.Is(err, ErrTooLong) {
				t.Errorf("a prompt past the context: %v", err)
			}
			if c.context == full {
				return
			}
			if out, err := drain(mustRun(t, p, withSamples(generation(0, c.context-20, 0), 2))); err != nil || len(out.Tokens) != 2*21 {
				t.Errorf("two samples to the end of the context gave %d tokens, %v", len(out.Tokens), err)
			}
		})
	}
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
