//go:build !noopencl && (amd64 || arm64)

package dynlib

import (
	"fmt"

	"golang.org/x/sys/windows"
)

// open looks only in the system folder, where drivers install their libraries:
// the default search would run a file of that name from the working directory.
func open(name string) (uintptr, error) {
	handle, err := windows.LoadLibraryEx(name, 0, windows.LOAD_LIBRARY_SEARCH_SYSTEM32)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	return uintptr(handle), nil
}

func lookup(library uintptr, function string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(library), function)
}

func findSigaction() uintptr { return 0 }
