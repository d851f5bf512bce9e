package recorder

import (
	"cmp"
	"slices"
	"time"

	"github.com/gptpipe/gptpipe/profile"
)

// Host stands for this process where a device is named. Every stage's work
// counts as running on it.
const Host = "cpu"

// maxSamples bounds the samples of a device that are kept, and also those that
// wait to be attributed to a phase.
const maxSamples = 4096

// A gauge follows one device's telemetry.
type gauge struct {
	device, name string

	// A sample waits in pending until the cycle that was running has retired.
	pending []profile.Sample
	kept    []profile.Sample // every stride-th
	stride  int64

	all    readings
	during []activity
}

// An activity holds the samples that fell in one phase.
type activity struct {
	readings
	phase   profile.Phase
	prefill bool
}

// readings sums up samples.
type readings struct {
	samples  int64
	counters map[profile.Counter]counterSum
}

type counterSum struct{ count, sum, least, most float64 }

func (r *readings) add(values map[profile.Counter]float64) {
	if r.samples++; r.counters == nil {
		r.counters = map[profile.Counter]counterSum{}
	}
	for counter, v := range values {
		s, seen := r.counters[counter]
		if !seen {
			s.least, s.most = v, v
		}
		r.counters[counter] = counterSum{s.count + 1, s.sum + v, min(s.least, v), max(s.most, v)}
	}
}

// AddDevice makes room for a device's telemetry. Devices are numbered from 0, in
// the order in which they are added.
func (r *Recorder) AddDevice(id, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gauges = append(r.gauges, &gauge{device: id, name: name, stride: 1})
}

// AddReading records what a device's counters say now. It keeps the map.
func (r *Recorder) AddReading(device int, reading map[profile.Counter]float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished {
		return
	}
	// Read under the lock, the clock is later than every cycle added so far.
	sample := profile.Sample{At: r.Since(time.Now()), Values: reading, Phase: profile.Idle, Block: -1}
	g := r.gauges[device]
	if g.pending = append(g.pending, sample); len(g.pending) > maxSamples {
		r.tallyBatch()
	}
	if len(g.pending) > maxSamples {
		g.commitOldest() // minutes without a cycle
	}
}

// attribute labels each sample taken before the cycle ended with the phase that was
// running. free is when the device became available for this cycle.
func (g *gauge) attribute(c *profile.Cycle, free time.Duration, stages []profile.Stage) {
	for i := 0; i < len(c.Spans) && len(g.pending) > 0; i++ {
		span := &c.Spans[i]
		if g.device != Host && g.device != stages[span.Stage].Device {
			continue
		}
		for len(g.pending) > 0 && g.pending[0].At <= span.End {
			switch s := &g.pending[0]; {
			case s.At >= span.Start:
				s.Phase, s.Block, s.Prefill = span.Phase, span.Block, c.PromptRows > 0
			case s.At >= free:
				s.Phase, s.Prefill = profile.Gap, c.PromptRows > 0
			}
			g.commitOldest()
		}
	}
}

func (g *gauge) commitOldest() {
	s := g.pending[0]
	g.pending = g.pending[1:]
	if g.all.samples%g.stride == 0 {
		if len(g.kept) == maxSamples {
			for i := range maxSamples / 2 {
				g.kept[i] = g.kept[2*i]
			}
			g.kept, g.stride = g.kept[:maxSamples/2], 2*g.stride
		}
		g.kept = append(g.kept, s)
	}
	g.all.add(s.Values)
	i := slices.IndexFunc(g.during, func(a activity) bool { return a.phase == s.Phase && a.prefill == s.Prefill })
	if i < 0 {
		i, g.during = len(g.during), append(g.during, activity{phase: s.Phase, prefill: s.Prefill})
	}
	g.during[i].add(s.Values)
}

func (g *gauge) summary(duration time.Duration) profile.Telemetry {
	for len(g.pending) > 0 {
		g.commitOldest()
	}
	t := profile.Telemetry{Device: g.device, Name: g.name, Counters: map[profile.Counter]profile.Spread{}, Samples: g.kept}
	for counter, s := range g.all.counters {
		t.Counters[counter] = profile.Spread{Mean: s.sum / s.count, Min: s.least, Max: s.most}
	}
	t.Joules = t.Counters[profile.Power].Mean * duration.Seconds()

	for _, r := range g.during {
		a := profile.Attribution{Phase: r.phase, Prefill: r.prefill, Samples: r.samples, Means: map[profile.Counter]float64{}}
		for counter, s := range r.counters {
			a.Means[counter] = s.sum / s.count
		}
		t.During = append(t.During, a)
	}
	slices.SortStableFunc(t.During, func(a, b profile.Attribution) int { return cmp.Compare(b.Samples, a.Samples) })
	return t
}
