//go:build noopencl || !(linux || darwin || windows) || !(amd64 || arm64)

package dynlib

import "errors"

var errAbsent = errors.New("this program was built with the tag noopencl, or for a system on which it loads no drivers")

func open(string) (uintptr, error) { return 0, errAbsent }

func lookup(uintptr, string) (uintptr, error) { return 0, errAbsent }

func findSigaction() uintptr { return 0 }

// Call is never reached in this build, where no function can be looked up.
func Call(uintptr, ...uintptr) uintptr { panic(errAbsent) }
