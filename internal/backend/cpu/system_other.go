//go:build !linux

package cpu

func allowedCores() int { return 0 }

func yieldCore() bool { return false }

func systemMemory() int64 { return 0 }
