package pipe

import (
	"errors"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/internal/observe/telemetry"
)

func TestSensorsFollowTheSelection(t *testing.T) {
	devices := []Device{
		{ID: "opencl:0", Kind: "gpu", PCIAddress: "a"},
		{ID: "opencl:1", Kind: "gpu", PCIAddress: "unreadable"},
		{ID: "opencl:2", Kind: "gpu", PCIAddress: "c"},
		{ID: "opencl:3", Kind: "cpu"},
	}
	for _, c := range []struct {
		spec, running, sampled, note string
		loadsDriver                  bool
	}{
		{"off", "opencl:0", "", "", false},
		{"on", "cpu", "cpu", "", false},
		{"on", "opencl:2", "opencl:2 cpu", "", true},
		{"on", "opencl:3", "cpu", "", true},
		{"on", "opencl:1", "cpu", "No telemetry from opencl:1: no sensor.", true},
		{"all", "cpu", "opencl:0 opencl:2 cpu", "No telemetry from opencl:1: no sensor.", true},
		{"0,2,0", "opencl:1", "opencl:0 opencl:2 cpu", "", true},
		{"2-4", "cpu", "opencl:2 cpu", "No telemetry from opencl:4 or later: there is no such device.", true},
	} {
		selection, err := telemetry.ParseSelection(c.spec)
		if err != nil {
			t.Fatal(err)
		}
		var loaded bool
		s := openSensors(selection, []Stage{{Device: c.running}},
			func() ([]Device, string) { loaded = true; return devices, "" },
			func(address string) (telemetry.Source, error) {
				if address != "a" && address != "c" {
					return nil, errors.New("no sensor")
				}
				return telemetry.OpenProcess(), nil
			})
		var ids []string
		for _, d := range s.devices {
			ids = append(ids, d.ID)
		}
		if strings.Join(ids, " ") != c.sampled || strings.Join(s.notes, " ") != c.note || loaded != c.loadsDriver {
			t.Errorf("%+v: sampled %q, with notes %q; loaded the driver: %t", c, ids, s.notes, loaded)
		}
	}
}
