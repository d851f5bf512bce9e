package dynlib

import (
	"sync"
	"unsafe"
)

// A SignalGuard undoes a library's changes to the process's signal handlers.
// Drivers built on LLVM replace many of Go's, after which a nil dereference can
// kill the process instead of panicking, and os/signal misses signals.
type SignalGuard struct {
	sigaction uintptr // the C function; 0 where there is none

	mu     sync.Mutex
	active int // calls under protection
	saved  [signalCount]action
}

const (
	signalCount = 32 // the standard signals; drivers leave the real-time ones alone
	sigsegv     = 11 // on Linux and macOS alike
	sigIgnore   = 1  // SIG_IGN; SIG_DFL is 0
)

// An action has room for any system's struct sigaction. All begin with the handler.
type action struct {
	handler uintptr
	_       [31]uintptr
}

// NewSignalGuard returns a guard. It does nothing on Windows.
func NewSignalGuard() *SignalGuard { return &SignalGuard{sigaction: findSigaction()} }

// Protect notes the handlers, and returns a function that puts them back:
//
//	defer guard.Protect()()
//
// Protected calls may nest and overlap.
func (g *SignalGuard) Protect() (restore func()) {
	if g.sigaction == 0 {
		return func() {}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	// While another call is under way, the handlers may already be the library's.
	if g.active == 0 {
		for signal := 1; signal < signalCount; signal++ {
			g.saved[signal] = g.current(signal)
		}
	}
	g.active++
	return g.restore
}

func (g *SignalGuard) restore() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.active--
	goHandler := g.saved[sigsegv].handler // Go has one handler for all signals
	for signal := 1; signal < signalCount; signal++ {
		saved := &g.saved[signal]
		switch now := g.current(signal); {
		case now.handler == saved.handler:
		case now.handler == goHandler || now.handler <= sigIgnore:
			*saved = now // the program's own doing, through os/signal
		default:
			Call(g.sigaction, uintptr(signal), uintptr(unsafe.Pointer(saved)), 0)
		}
	}
}

func (g *SignalGuard) current(signal int) (a action) {
	Call(g.sigaction, uintptr(signal), 0, uintptr(unsafe.Pointer(&a)))
	return a
}
