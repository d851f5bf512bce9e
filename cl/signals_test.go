//go:build unix

package cl

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
	"testing"
	"time"
)

func TestGoKeepsItsSignalHandlers(t *testing.T) {
	r := newRig(t)
	r.buildAndRun(t.TempDir(), 2, false)

	// Go believes that its handler is in place, so Notify does not install it again.
	received := make(chan os.Signal, 1)
	signal.Notify(received, syscall.SIGUSR1)
	defer signal.Stop(received)
	r.must(syscall.Kill(os.Getpid(), syscall.SIGUSR1))
	select {
	case <-received:
	case <-time.After(10 * time.Second):
		t.Fatal("SIGUSR1 was lost")
	}

	dereference := func(p *int) (panicked bool) {
		defer func() { panicked = recover() != nil }()
		*p = 1
		return false
	}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 200 {
				if !dereference(nil) {
					t.Error("a nil dereference did not panic")
				}
			}
		})
	}
	wg.Wait()
}
