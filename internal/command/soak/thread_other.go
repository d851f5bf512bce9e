//go:build !linux && !darwin && !windows

package soak

// threadID returns the system's name for the calling thread, or 0 for none.
func threadID() uint64 { return 0 }
