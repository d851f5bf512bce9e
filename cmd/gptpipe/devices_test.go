package main

import (
	"slices"
	"testing"
)

func TestDevicesEndsWithTheCPU(t *testing.T) {
	got := execute(t, "", "devices", "--json")
	devices := jsonLines[struct{ ID, Name, Kind string }](t, got.stdout)
	if last := devices[len(devices)-1]; got.status != 0 || last.ID != "cpu" || last.Kind != "cpu" || last.Name == "" {
		t.Errorf("got %+v", got)
	}
	if len(devices) == 1 && got.stderr == "" {
		t.Error("nothing says why there is no OpenCL device")
	}
}

func TestDevicesShowsThePlacement(t *testing.T) {
	type stage struct {
		ID            string
		Stage, Blocks int
		First         int `json:"first_block"`
	}
	got := jsonLines[stage](t, succeed(t, "", onFable("devices", "--json", "--stages", "2")...))
	if want := []stage{{"cpu", 0, 1, 0}, {"cpu", 1, 1, 1}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
