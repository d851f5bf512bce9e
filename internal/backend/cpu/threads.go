package cpu

import (
	"runtime"

	"github.com/klauspost/cpuid/v2"
)

// A machine is what limits the number of threads.
type machine struct {
	maxProcs int // GOMAXPROCS, which by default follows a container's CPU limit
	allowed  int // logical processors that the process may run on
	cores    int // physical cores among them
}

func thisMachine() machine {
	m := machine{maxProcs: runtime.GOMAXPROCS(0), allowed: runtime.NumCPU(), cores: allowedCores()}
	if m.cores == 0 {
		m.cores = m.allowed / max(cpuid.CPU.ThreadsPerCore, 1)
	}
	return m
}

// threadCount returns the size of the pool. Threads that cannot run side by side
// would only wait for one another, and two on a core share its multipliers.
func threadCount(asked int, m machine) int {
	if asked <= 0 {
		asked = m.cores
	}
	return max(min(asked, m.maxProcs, m.allowed), 1)
}
