package cpu

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// allowedCores returns the number of physical cores that the process may run
// on, or 0 if the system does not say.
func allowedCores() int {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return 0
	}
	cores := make(map[string]bool)
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		left--
		siblings, err := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
		if err != nil {
			return 0
		}
		cores[string(siblings)] = true
	}
	return min(len(cores), runtime.NumCPU())
}

// yieldCore lets another thread run, and reports whether the system allows that.
func yieldCore() bool {
	_, _, errno := unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	return errno == 0
}

// systemMemory returns the bytes of memory that the machine or the container
// has, or 0 if the system does not say.
func systemMemory() int64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 0
	}
	total := int64(info.Totalram) * int64(info.Unit)
	for _, name := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(name)
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			total = min(total, limit)
		}
	}
	return total
}

func mapMemory(size int, use density) ([]byte, error) {
	advice := unix.MADV_HUGEPAGE
	if use == sparse {
		advice = unix.MADV_NOHUGEPAGE
	}
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		_ = unix.Madvise(memory, advice) // a kernel without huge pages refuses, which is harmless
	}
	return memory, err
}

func unmapMemory(memory []byte) error { return unix.Munmap(memory) }
