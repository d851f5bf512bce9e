// Package telemetry samples a device's utilisation, temperature, power and memory
// in the background.
//
// The counters are the vendors' own. They average over tens of milliseconds up
// to a second, which is thousands of kernels.
package telemetry

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/gptpipe/gptpipe/profile"
)

// A Reading holds the counters that could be read. The others are absent.
type Reading = map[profile.Counter]float64

// A Source reads one device. One goroutine at a time calls it.
type Source interface {
	Read() Reading // a new one each time
	Close()
}

// OpenGPU returns a source for the GPU at a PCI address such as "0000:3b:00.0".
func OpenGPU(address string) (Source, error) {
	if address == "" {
		return nil, errors.New("its driver gives no PCI address")
	}
	if source, ok := openAMDGPU(os.DirFS("/sys"), address); ok {
		return source, nil
	}
	source, err := openNVML(address)
	if err != nil {
		return nil, fmt.Errorf("amdgpu does not drive %s, and NVML says: %w", address, err)
	}
	return source, nil
}

// A Sampler reads sources in the background, each in a goroutine of its own so
// that one that hangs holds up no other.
type Sampler struct {
	stop    chan struct{}
	running sync.WaitGroup
}

// Start reads each source now, at every interval and when stopped. It hands each
// reading that is not empty to report, with the index of its source. The sampler
// closes the sources.
func Start(sources []Source, interval time.Duration, report func(source int, r Reading)) *Sampler {
	s := &Sampler{stop: make(chan struct{})}
	for i, source := range sources {
		s.running.Go(func() {
			defer source.Close()
			s.sample(interval, func() {
				if r := source.Read(); len(r) > 0 {
					report(i, r)
				}
			})
		})
	}
	return s
}

func (s *Sampler) sample(interval time.Duration, read func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		read()
		select {
		case <-ticker.C:
		case <-s.stop:
			read()
			return
		}
	}
}

// stopTimeout is how long Stop waits. A call into a failing driver may never return.
const stopTimeout = 2 * time.Second

// Stop ends the sampling, and is called once. It reports false if it gave up on
// a source that hangs, whose reading may then still be reported later.
func (s *Sampler) Stop() bool {
	close(s.stop)
	done := make(chan struct{})
	go func() {
		s.running.Wait()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(stopTimeout):
		return false
	}
}
