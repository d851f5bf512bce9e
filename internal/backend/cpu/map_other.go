//go:build !unix && !windows

package cpu

func mapMemory(size int, _ density) ([]byte, error) { return make([]byte, size), nil }

func unmapMemory([]byte) error { return nil }
