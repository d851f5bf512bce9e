//go:build !noopencl && (linux || darwin || windows) && (amd64 || arm64)

package dynlib

import "github.com/ebitengine/purego"

// Call runs a C function whose parameters and result are integers or pointers.
// A Go pointer that is converted to uintptr in the call expression stays valid
// during the call. Listing the arguments allocates; passing a slice that is
// already on the heap does not.
//
//go:uintptrescapes
func Call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}
