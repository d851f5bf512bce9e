package testenv

import (
	"errors"
	"slices"
	"testing"

	"github.com/gptpipe/gptpipe/cl"
)

// OpenCL returns the OpenCL devices of all platforms. There is at least one.
func OpenCL(t testing.TB) []*cl.Device {
	t.Helper()
	all, err := devices()
	if len(all) == 0 {
		Missing(t, "no OpenCL device (%v); PoCL provides one on any machine", err)
	}
	return all
}

// GPU returns the first OpenCL GPU. It may skip the test in CI too.
func GPU(t testing.TB) *cl.Device {
	t.Helper()
	all, _ := devices()
	// A simulator claims to be a CPU as well.
	i := slices.IndexFunc(all, func(d *cl.Device) bool { return d.Type&(cl.DeviceTypeGPU|cl.DeviceTypeCPU) == cl.DeviceTypeGPU })
	if i < 0 {
		t.Skipf("no GPU among the %d OpenCL devices", len(all))
	}
	return all[i]
}

func devices() ([]*cl.Device, error) {
	platforms, err := cl.Platforms()
	var all []*cl.Device
	for _, p := range platforms {
		found, failure := p.Devices()
		all, err = append(all, found...), errors.Join(err, failure)
	}
	return all, err
}
