//go:build !noopencl && (linux || darwin) && (amd64 || arm64)

package dynlib

import "github.com/ebitengine/purego"

func open(name string) (uintptr, error) {
	return purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func lookup(library uintptr, function string) (uintptr, error) {
	return purego.Dlsym(library, function)
}

func findSigaction() uintptr {
	address, _ := purego.Dlsym(purego.RTLD_DEFAULT, "sigaction")
	return address
}
