package telemetry

import (
	"maps"
	"testing"
	"testing/fstest"

	"github.com/gptpipe/gptpipe/profile"
)

// The kernel's documentation gives the units: percent, bytes, millidegrees
// Celsius and microwatts.
func TestAMDGPUFilesAreReadInTheKernelsUnits(t *testing.T) {
	sysfs := fstest.MapFS{}
	for name, content := range map[string]string{
		"amdgpu/0000:03:00.0/gpu_busy_percent":            "97\n",
		"amdgpu/0000:03:00.0/mem_info_vram_used":          "8589934592\n",
		"amdgpu/0000:03:00.0/hwmon/hwmon4/temp1_input":    "61500\n",
		"amdgpu/0000:03:00.0/hwmon/hwmon4/power1_average": "212000000\n",
		"amdgpu/0000:03:00.0/hwmon/hwmon4/power1_input":   "250000000\n",

		"amdgpu/0000:c1:00.0/gpu_busy_percent":          "0\n",
		"amdgpu/0000:c1:00.0/hwmon/hwmon2/temp1_input":  "N/A\n",
		"amdgpu/0000:c1:00.0/hwmon/hwmon2/power1_input": "9250000\n",

		"amdgpu/0000:c2:00.0/vendor": "0x1002\n",
		"nvidia/0000:01:00.0/vendor": "0x10de\n",
	} {
		sysfs["bus/pci/drivers/"+name] = &fstest.MapFile{Data: []byte(content)}
	}
	for address, want := range map[string]Reading{
		"0000:03:00.0": {profile.Busy: 97, profile.Memory: 8 << 30, profile.Temperature: 61.5, profile.Power: 212},
		"0000:c1:00.0": {profile.Busy: 0, profile.Power: 9.25},
		"0000:c2:00.0": {},
	} {
		source, ok := openAMDGPU(sysfs, address)
		if !ok {
			t.Fatalf("%s was not found", address)
		}
		if got := source.Read(); !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", address, got, want)
		}
	}
	if _, ok := openAMDGPU(sysfs, "0000:01:00.0"); ok {
		t.Error("another driver's device was opened")
	}
}
