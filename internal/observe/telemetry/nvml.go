package telemetry

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/gptpipe/gptpipe/internal/dynlib"
	"github.com/gptpipe/gptpipe/profile"
)

// nvml reads an NVIDIA GPU through the management library that comes with its
// driver, as nvidia-smi does.
type nvml struct {
	lookup func(function string) (uintptr, error)
	device uintptr
}

// nvmlMemory is nvmlMemory_v2_t. The first version counts the driver's own
// reserve as used, which nvidia-smi does not.
type nvmlMemory struct {
	version                     uint32
	total, reserved, free, used uint64
}

// nvmlTemperature is nvmlTemperature_v1_t.
type nvmlTemperature struct {
	version, sensor uint32
	celsius         int32
}

const (
	nvmlTemperatureVersion = 1<<24 | uint32(unsafe.Sizeof(nvmlTemperature{}))
	nvmlMemoryVersion      = 2<<24 | uint32(unsafe.Sizeof(nvmlMemory{}))
	nvmlTemperatureGPU     = 0
)

func openNVML(address string) (Source, error) {
	name := "libnvidia-ml.so.1"
	if runtime.GOOS == "windows" {
		name = "nvml.dll"
	}
	library, err := dynlib.Open(name)
	if err != nil {
		return nil, err
	}
	return attachNVML(library.Lookup, address)
}

func attachNVML(lookup func(string) (uintptr, error), address string) (Source, error) {
	n := &nvml{lookup: lookup}
	// The library counts its users, so the program may use it too.
	if err := n.call("nvmlInit_v2"); err != nil {
		return nil, err
	}
	busID := append([]byte(address), 0)
	err := n.call("nvmlDeviceGetHandleByPciBusId_v2", uintptr(unsafe.Pointer(&busID[0])), uintptr(unsafe.Pointer(&n.device)))
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// call looks a function up each time, which costs little beside the call, so
// one that an old driver lacks fails like a counter that a card lacks.
//
//go:uintptrescapes
func (n *nvml) call(function string, args ...uintptr) error {
	entry, err := n.lookup(function)
	if err != nil {
		return err
	}
	if status := int32(dynlib.Call(entry, args...)); status != 0 {
		return fmt.Errorf("%s failed with status %d%s", function, status, nvmlMeaning(status))
	}
	return nil
}

// nvmlMeaning explains the statuses that a user can mend.
func nvmlMeaning(status int32) string {
	return map[int32]string{
		4:  " (no permission)",
		6:  " (no such GPU)",
		9:  " (the driver is not loaded)",
		15: " (the GPU is lost)",
		17: " (the system blocks access to the GPU)",
		18: " (the library's version is not the driver's)",
	}[status]
}

func (n *nvml) Read() Reading {
	var (
		utilization         struct{ gpu, memory uint32 }
		celsius, milliwatts uint32
		temperature         = nvmlTemperature{version: nvmlTemperatureVersion, sensor: nvmlTemperatureGPU}
		memory              = nvmlMemory{version: nvmlMemoryVersion}
	)
	r := Reading{}
	if n.call("nvmlDeviceGetUtilizationRates", n.device, uintptr(unsafe.Pointer(&utilization))) == nil {
		r[profile.Busy] = float64(utilization.gpu)
	}
	if n.call("nvmlDeviceGetTemperature", n.device, nvmlTemperatureGPU, uintptr(unsafe.Pointer(&celsius))) == nil {
		r[profile.Temperature] = float64(celsius)
	} else if n.call("nvmlDeviceGetTemperatureV", n.device, uintptr(unsafe.Pointer(&temperature))) == nil {
		r[profile.Temperature] = float64(temperature.celsius) // NVML 13 deprecates the first; older ones lack this
	}
	if n.call("nvmlDeviceGetPowerUsage", n.device, uintptr(unsafe.Pointer(&milliwatts))) == nil {
		r[profile.Power] = float64(milliwatts) / 1e3
	}
	if n.call("nvmlDeviceGetMemoryInfo_v2", n.device, uintptr(unsafe.Pointer(&memory))) == nil {
		r[profile.Memory] = float64(memory.used)
	}
	return r
}

func (n *nvml) Close() { _ = n.call("nvmlShutdown") }
