package pipe

// This file chooses the device where a Config names none.

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/speed"
)

// loadOnBest takes the first GPU that can run the model, but an integrated one only if it is
// faster than the CPU. Discrete ones are listed first. The reason names each that it passed over.
func (l *loader) loadOnBest() (backend.Backend, Info, error) {
	devices, note := l.machine.openCL()
	gpus := slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return d.Kind != "gpu" })
	switch {
	case len(gpus) == 0 && note != "":
		return l.loadOn([]Device{cpuDevice()}, "no GPU was found: "+note)
	case len(gpus) == 0:
		return l.loadOn([]Device{cpuDevice()}, "no OpenCL device is a GPU")
	}

	var passedOver []string
	for _, gpu := range gpus {
		suits, reason, err := l.judge(gpu, len(passedOver) == 0)
		if suits {
			var device backend.Backend
			var info Info
			if device, info, err = l.loadOn([]Device{gpu}, strings.Join(append(passedOver, reason), "; ")); err == nil {
				return device, info, nil
			}
		}
		if blamesInput(err) {
			return nil, Info{}, err
		}
		if err != nil {
			l.config.Logger.Warn("a GPU cannot run the model; trying the next device", zap.String("device", gpu.ID), zap.Error(err))
			reason = fmt.Sprintf("%s (%s) cannot run the model: %v", gpu.ID, gpu.Name, err)
		}
		passedOver = append(passedOver, reason)
	}
	return l.loadOn([]Device{cpuDevice()}, strings.Join(passedOver, "; "))
}

// judge says whether a GPU is a better choice than the CPU, and why.
func (l *loader) judge(gpu Device, first bool) (suits bool, reason string, err error) {
	switch integrated := l.machine.integrated(gpu); {
	case !integrated && first:
		return true, "it is the first OpenCL GPU", nil
	case !integrated:
		return true, gpu.ID + " is the next GPU", nil
	}
	times, err := l.compareWithCPU(gpu)
	if err != nil {
		return false, "", err
	}
	return times.GPU < times.CPU, fmt.Sprintf("a typical request takes %v on the integrated GPU %s (%s), and %v on cpu",
		times.GPU.Round(time.Millisecond), gpu.ID, gpu.Name, times.CPU.Round(time.Millisecond)), nil
}

// compareWithCPU times the model on both, one after the other, unless the cache has the times.
func (l *loader) compareWithCPU(gpu Device) (times speed.Times, err error) {
	c := l.config
	key := speed.Key{
		GPU: gpu.Name, Driver: gpu.Driver, Launch: c.Launch.String(), CPU: cpuDevice().Name, Threads: c.Threads,
		Model: fmt.Sprintf("%+v", l.checkpoint.Config()), Weights: c.Weights.String(),
	}
	if times, ok := key.Recall(c.CacheDir); ok {
		return times, nil
	}
	c.Logger.Info("timing the model on an integrated GPU and on the device cpu", zap.String("device", gpu.ID))
	if times.GPU, err = l.timeRequest(gpu); err != nil {
		return times, err
	}
	if times.CPU, err = l.timeRequest(cpuDevice()); err != nil {
		return times, err
	}
	if err := key.Remember(c.CacheDir, times); err != nil {
		c.Logger.Warn("the devices' times cannot be recorded, so every start will measure them", zap.Error(err))
	}
	return times, nil
}

func (l *loader) timeRequest(d Device) (time.Duration, error) {
	m := l.checkpoint.Config()
	part := l.backendConfig(0, m.Blocks)
	b, err := l.machine.open(d, l.checkpoint, part, l.config)
	if err != nil {
		return 0, err
	}
	m.Context = part.Positions(m)
	took, err := speed.Request(b, m)
	return took, errors.Join(err, b.Close())
}
