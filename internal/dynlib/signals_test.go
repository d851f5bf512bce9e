//go:build !noopencl && (linux || darwin) && (amd64 || arm64)

package dynlib

import (
	"os/signal"
	"syscall"
	"testing"
	"unsafe"
)

const testSignal = int(syscall.SIGUSR2)

// hijack does what a driver does. The handler is never run.
func hijack(g *SignalGuard) {
	Call(g.sigaction, uintptr(testSignal), uintptr(unsafe.Pointer(&action{handler: g.sigaction})), 0)
}

func TestOverlappingCallsRestoreTheProgramsHandler(t *testing.T) {
	g := NewSignalGuard()
	want := g.current(testSignal).handler

	restoreFirst := g.Protect()
	hijack(g)
	if g.current(testSignal).handler == want {
		t.Fatal("the handler was not replaced")
	}
	restoreSecond := g.Protect()
	restoreFirst()
	restoreSecond()
	if got := g.current(testSignal).handler; got != want {
		t.Errorf("handler is %#x, want %#x", got, want)
	}
}

func TestProgramsOwnChangeIsKept(t *testing.T) {
	g := NewSignalGuard()
	restore := g.Protect()
	signal.Ignore(syscall.SIGWINCH)
	restore()
	if got := g.current(int(syscall.SIGWINCH)).handler; got != sigIgnore {
		t.Errorf("handler is %#x, want SIG_IGN", got)
	}
}
