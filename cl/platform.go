package cl

import (
	"errors"
	"fmt"
	"runtime"
)

const (
	platformVersion = 0x0901
	platformName    = 0x0902
	platformVendor  = 0x0903
)

// A Platform is one vendor's driver.
type Platform struct {
	Name    string
	Vendor  string
	Version string

	driver *driver
	handle uintptr
}

// libraryNames lists where the system keeps its OpenCL library.
func libraryNames() []string {
	switch runtime.GOOS {
	case "darwin":
		return []string{"/System/Library/Frameworks/OpenCL.framework/OpenCL"}
	case "windows":
		return []string{"OpenCL.dll"}
	default:
		// The name without a version comes only with development packages.
		return []string{"libOpenCL.so.1", "libOpenCL.so"}
	}
}

// Platforms lists the installed drivers, loading the OpenCL library if need
// be. Where there is none, its error wraps [ErrNoLibrary] or [ErrNoPlatform].
func Platforms() ([]*Platform, error) {
	d, err := loadDriver()
	if err != nil {
		return nil, err
	}
	return d.platforms()
}

func (d *driver) platforms() ([]*Platform, error) {
	handles, err := list(d, getPlatformIDs)
	if err != nil && !errors.Is(err, platformNotFound) {
		return nil, err
	}
	if len(handles) == 0 {
		return nil, ErrNoPlatform
	}
	platforms := make([]*Platform, len(handles))
	for i, handle := range handles {
		r := infoReader{driver: d, fn: getPlatformInfo, handle: handle}
		platforms[i] = &Platform{
			Name:    r.text(platformName),
			Vendor:  r.text(platformVendor),
			Version: r.text(platformVersion),
			driver:  d,
			handle:  handle,
		}
		if r.err != nil {
			return nil, r.err
		}
	}
	return platforms, nil
}

// Devices lists the platform's devices. Where there is none, its error wraps
// [ErrNoDevice].
func (p *Platform) Devices() ([]*Device, error) {
	handles, err := list(p.driver, getDeviceIDs, p.handle, deviceTypeAll)
	if err != nil && !errors.Is(err, deviceNotFound) {
		return nil, fmt.Errorf("%s: %w", p.Name, err)
	}
	if len(handles) == 0 {
		return nil, fmt.Errorf("%s: %w", p.Name, ErrNoDevice)
	}
	devices := make([]*Device, len(handles))
	for i, handle := range handles {
		if devices[i], err = p.describe(handle); err != nil {
			return nil, fmt.Errorf("%s: %w", p.Name, err)
		}
	}
	return devices, nil
}

// An infoReader reads the properties of one object and keeps the first error.
type infoReader struct {
	driver *driver
	fn     function
	handle uintptr
	err    error
}

func (r *infoReader) text(property uintptr) (text string) {
	if r.err == nil {
		text, r.err = queryString(r.driver, r.fn, r.handle, property)
	}
	return text
}

func read[T any](r *infoReader, property uintptr) (value T) {
	if r.err == nil {
		value, r.err = query[T](r.driver, r.fn, r.handle, property)
	}
	return value
}
