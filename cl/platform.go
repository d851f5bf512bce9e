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
// be. A driver that cannot describe itself is left out. Where there is none, the
// error wraps [ErrNoLibrary] or [ErrNoPlatform].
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
	var platforms []*Platform
	absence := ErrNoPlatform
	for _, handle := range handles {
		r := infoReader{driver: d, fn: getPlatformInfo, handle: handle}
		p := &Platform{
			Name:    r.text(platformName),
			Vendor:  r.text(platformVendor),
			Version: r.text(platformVersion),
			driver:  d,
			handle:  handle,
		}
		if r.err != nil {
			absence = fmt.Errorf("%w that works: %w", ErrNoPlatform, r.err)
			continue
		}
		platforms = append(platforms, p)
	}
	if len(platforms) == 0 {
		return nil, absence
	}
	return platforms, nil
}

// Devices lists the platform's devices, without those that are unavailable, have
// no compiler or predate OpenCL 1.2. Where there is none, its error wraps
// [ErrNoDevice].
func (p *Platform) Devices() ([]*Device, error) {
	handles, err := list(p.driver, getDeviceIDs, p.handle, deviceTypeAll)
	if err != nil && !errors.Is(err, deviceNotFound) {
		return nil, fmt.Errorf("%s: %w", p.Name, err)
	}
	var devices []*Device
	absence := ErrNoDevice
	for _, handle := range handles {
		device, err := p.describe(handle)
		if err == nil {
			err = device.checkUsable()
		}
		if err != nil {
			absence = fmt.Errorf("%w that works: %w", ErrNoDevice, err)
			continue
		}
		devices = append(devices, device)
	}
	if len(devices) == 0 {
		return nil, fmt.Errorf("%s: %w", p.Name, absence)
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
