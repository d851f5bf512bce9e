package telemetry

import (
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gptpipe/gptpipe/profile"
)

type fakeSource struct {
	read   func() Reading
	closed bool
}

func (f *fakeSource) Read() Reading { return f.read() }
func (f *fakeSource) Close()        { f.closed = true }

func TestFailingSourcesHoldUpNeitherOthersNorStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		hung := &fakeSource{read: func() Reading { <-release; return nil }}
		empty := &fakeSource{read: func() Reading { return nil }}
		good := &fakeSource{read: func() Reading { return Reading{profile.Busy: 1} }}

		start := time.Now()
		reports := make(chan time.Duration, 10)
		s := Start([]Source{hung, empty, good}, time.Second, func(source int, _ Reading) {
			if source != 2 {
				t.Errorf("source %d reported", source)
			}
			reports <- time.Since(start)
		})
		time.Sleep(2500 * time.Millisecond)
		if s.Stop() {
			t.Error("Stop did not report the source that hangs")
		}
		synctest.Wait()
		close(reports)

		var got []time.Duration
		for at := range reports {
			got = append(got, at)
		}
		if want := []time.Duration{0, time.Second, 2 * time.Second, 2500 * time.Millisecond}; !slices.Equal(got, want) {
			t.Errorf("read at %v, want %v", got, want)
		}
		if !good.closed || !empty.closed {
			t.Error("a source was left open")
		}
	})
}

func TestProcessShowsItsWorkAndItsMemory(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("resident memory is read only on Linux")
	}
	debug.FreeOSMemory() // or the ballast could reuse memory that is already resident
	source := OpenProcess()
	before := source.Read()[profile.Memory]
	ballast := make([]byte, 64<<20)
	for start := time.Now(); time.Since(start) < 2*shortestWindow; {
		for i := range ballast {
			ballast[i]++
		}
	}
	r := source.Read()
	if r[profile.Busy] <= 0 || r[profile.Busy] > 100 || r[profile.Memory]-before < 60<<20 {
		t.Errorf("got %v after %v bytes, want some work and 64 MiB more", r, before)
	}
	if _, ok := r[profile.Power]; ok {
		t.Error("the process has a power reading")
	}
	runtime.KeepAlive(ballast)
}
