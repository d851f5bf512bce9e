package cl

import (
	"errors"
	"testing"
)

func TestMissingLibraryIsReported(t *testing.T) {
	if _, err := openDriver([]string{"no-such-opencl-library"}); !errors.Is(err, ErrNoLibrary) {
		t.Errorf("error is %v, want ErrNoLibrary", err)
	}
}

// The bounds are the least that the specification allows.
func TestDeviceIsDescribed(t *testing.T) {
	d := firstDevice(t)
	if d.Name == "" || d.DriverVersion == "" || d.Type == 0 || d.ComputeUnits < 1 || d.MaxWorkGroupSize < 1 ||
		d.LocalMemSize < 32<<10 || d.MaxAllocSize < 1<<20 || d.MaxAllocSize > d.GlobalMemSize || d.BaseAddrAlign < 64 {
		t.Errorf("device is %+v", d)
	}
	if again := firstDevice(t); again.Exclusive() != d.Exclusive() {
		t.Error("one device has two locks")
	}
}
