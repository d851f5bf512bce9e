package desc

// This file keeps cycles short on slow devices. A GPU that also drives a display is reset
// if it does not answer for about 2 seconds, and a driver may hand it a whole cycle at once.

import (
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/knownanswer"
)

const (
	// longestCycle leaves room for long contexts, whose attention costs more, and for a
	// device that is throttled or shared.
	longestCycle = 500 * time.Millisecond
	// leastCycleRows is a size below which a cycle only gets less efficient, and hardly shorter.
	leastCycleRows = 16
)

// measureRate returns how many rows a second the device scores, or 0 if it has no watchdog.
// It starts with few rows, and takes more only while that is safe.
func (b *Backend) measureRate() (rowsPerSecond float64, err error) {
	cycleTime := b.options.testHooks.cycleTime
	if b.device.Kind == "cpu" && cycleTime == nil {
		return 0, nil
	}
	for rows := leastCycleRows; ; rows *= 4 {
		probes := []knownanswer.Probe{b.coverage().Scoring(b.modelInForce(), b.config, b.limits, rows)}
		took, given := time.Duration(0), probes[0].Cycle.Rows()
		for run := range 3 { // the first may include compiling
			began := time.Now()
			if err := knownanswer.Run(b, b.limits, probes); err != nil {
				return 0, err
			}
			if elapsed := time.Since(began); run == 0 || elapsed < took {
				took = max(elapsed, time.Microsecond)
			}
			if run > 0 && took < longestCycle/4 {
				break // a third run could not change what follows
			}
		}
		if cycleTime != nil {
			took = cycleTime(given)
		}
		if rowsPerSecond = float64(given) / took.Seconds(); took > longestCycle/4 || given < rows || given == b.limits.Rows {
			return rowsPerSecond, nil
		}
	}
}

// sizeCycles keeps cycles to the rows that take longestCycle at a rate, unless that is 0.
// A cycle still has a row for each slot.
func (b *Backend) sizeCycles(rowsPerSecond float64) {
	b.cycleRows = b.limits.Rows
	if rowsPerSecond > 0 {
		// A power of two fills the GEMM's tiles, and is the same for most measurements of one device.
		rows := leastCycleRows
		for rows < b.limits.Rows && float64(2*rows) <= rowsPerSecond*longestCycle.Seconds() {
			rows *= 2
		}
		b.cycleRows = min(max(rows, b.limits.Slots), b.limits.Rows)
	}
}

// cycleLimitsInForce returns the limits that callers get. Buffers are sized for b.limits.
func (b *Backend) cycleLimitsInForce() backend.Limits {
	limits := b.limits
	limits.Rows, limits.Chunk = b.cycleRows, min(limits.Chunk, b.cycleRows)
	return limits
}
