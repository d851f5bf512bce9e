// Package dynlib loads a vendor's shared library and calls its C functions,
// without cgo. It is the only importer of purego, which the build tag noopencl
// leaves out.
package dynlib

import (
	"fmt"
)

// A Library is a loaded shared library. It is never unloaded.
type Library struct {
	name   string
	handle uintptr
}

// Open loads the first of the named libraries that it can. Its error is about
// the first name.
func Open(names ...string) (Library, error) {
	var first error
	for _, name := range names {
		handle, err := open(name)
		if err == nil {
			return Library{name: name, handle: handle}, nil
		}
		if first == nil {
			first = err
		}
	}
	return Library{}, first
}

// Lookup returns the address of a function, for Call.
func (l Library) Lookup(function string) (uintptr, error) {
	address, err := lookup(l.handle, function)
	if err != nil {
		return 0, fmt.Errorf("%s lacks %s", l.name, function)
	}
	return address, nil
}
