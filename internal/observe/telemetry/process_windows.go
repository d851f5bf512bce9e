package telemetry

import (
	"syscall"
	"time"
)

func processorTime() (time.Duration, bool) {
	self, _ := syscall.GetCurrentProcess()
	var created, exited, kernel, user syscall.Filetime
	err := syscall.GetProcessTimes(self, &created, &exited, &kernel, &user)
	duration := func(t syscall.Filetime) time.Duration {
		return (time.Duration(t.HighDateTime)<<32 | time.Duration(t.LowDateTime)) * 100 * time.Nanosecond
	}
	return duration(kernel) + duration(user), err == nil
}
