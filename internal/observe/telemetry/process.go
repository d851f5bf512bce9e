package telemetry

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/gptpipe/gptpipe/profile"
)

// shortestWindow is the least time that a utilisation is worked out over.
// Kernels account processor time in ticks of up to about 16 ms.
const shortestWindow = 20 * time.Millisecond

// process reads this process: Busy is its share of all the cores that it may
// use, and Memory is its resident set.
type process struct {
	since time.Time
	used  time.Duration // processor time at since
}

// OpenProcess returns a source for the host's side of the work.
func OpenProcess() Source {
	used, _ := processorTime()
	return &process{since: time.Now(), used: used}
}

func (p *process) Read() Reading {
	r := Reading{}
	now := time.Now()
	if used, ok := processorTime(); ok && now.Sub(p.since) >= shortestWindow {
		available := now.Sub(p.since) * time.Duration(runtime.NumCPU())
		r[profile.Busy] = min(100, 100*float64(used-p.used)/float64(available))
		p.since, p.used = now, used
	}
	// Only Linux has this file. Its second field is the resident pages.
	statm, _ := os.ReadFile("/proc/self/statm")
	if fields := strings.Fields(string(statm)); len(fields) > 1 {
		if pages, err := strconv.ParseInt(fields[1], 10, 64); err == nil && pages > 0 {
			r[profile.Memory] = float64(pages) * float64(os.Getpagesize())
		}
	}
	return r
}

func (*process) Close() {}
