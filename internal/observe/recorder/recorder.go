// Package recorder turns the cycles that a pipe runs into a profile.
//
// Statistics are kept as the cycles come, so they cover a run of any length in
// bounded memory. Only the spans themselves are dropped once there is no room.
package recorder

import (
	"sync"
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
	"github.com/gptpipe/gptpipe/internal/observe/telemetry"
	"github.com/gptpipe/gptpipe/model"
	"github.com/gptpipe/gptpipe/profile"
)

// maxRequests bounds the requests that are kept.
const maxRequests = 10_000

// batchSize is how many of the host's cycles are tallied together. Each evicts the
// statistics from the processor's caches, and fetching them back costs several times
// what updating them does. A device's cycle is tallied at once, while the next one
// runs: a whole batch would take so long that a GPU's queue ran empty.
const batchSize = 8

// A rawCycle waits to be tallied.
type rawCycle struct {
	host  profile.Cycle
	spans []backend.Span
	load  load
}

// Config describes what is recorded.
type Config struct {
	Model     model.Config
	Weights   model.Precision
	Schemes   quant.Schemes
	PageBytes int64
	Stages    []profile.Stage
	MaxSpans  int

	Bandwidth        float64
	BandwidthThreads telemetry.ThreadTime // while it was measured
}

// A Recorder builds one profile. It is safe for concurrent use.
type Recorder struct {
	config Config
	start  time.Time

	mu              sync.Mutex
	result          profile.Profile
	prefill, decode tally
	gauges          []*gauge
	room            int // for spans
	finished        bool
	batch           [batchSize]rawCycle
	batched         int

	// Of the previous cycle.
	returned, lastEnd time.Duration
	lastKind          *tally
	spans             []profile.Span // reused
}

// New starts the profile's clock.
func New(config Config) *Recorder {
	return &Recorder{
		config:  config,
		start:   time.Now(),
		prefill: newTally(config),
		decode:  newTally(config),
		room:    config.MaxSpans,
	}
}

// Since returns a moment on the profile's clock.
func (r *Recorder) Since(t time.Time) time.Duration { return t.Sub(r.start) }

// AddCycle records a cycle that has retired, given the host's side of it. Cycles
// come in order, and the first had the device to itself.
func (r *Recorder) AddCycle(host profile.Cycle, device *backend.Cycle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	raw := &r.batch[r.batched]
	raw.host, raw.spans, raw.load = host, append(raw.spans[:0], device.Spans...), measure(device, r.config.Model.Window.Size)
	if r.batched++; r.batched == batchSize || device.Method != backend.OnHost {
		r.tallyBatch()
	}
}

func (r *Recorder) tallyBatch() {
	for i := range r.batched {
		r.tally(&r.batch[i])
	}
	r.batched = 0
}

func (r *Recorder) tally(raw *rawCycle) {
	r.spans = r.spans[:0]
	for i := range raw.spans {
		r.spans = append(r.spans, r.convert(&raw.spans[i]))
	}
	host := raw.host
	host.Spans = r.spans

	t := &r.decode
	if host.PromptRows > 0 {
		t = &r.prefill
	}

	// A cycle's wall time starts where the previous one's ended, unless the pipe may
	// have been idle in between. A decode row proves that it had work all along.
	wallFrom, gapsFrom := host.Planned, host.Planned
	if r.returned > 0 && (host.Planned < r.returned || host.DecodeRows > 0) {
		wallFrom, gapsFrom = r.returned, r.lastEnd
		if host.DecodeRows == 0 {
			gapsFrom = max(gapsFrom, host.Planned)
		}
		// The device went on before the host saw the previous cycle return. Between
		// cycles of one kind that evens out.
		if t != r.lastKind {
			wallFrom = min(wallFrom, gapsFrom)
		}
	}
	r.returned, r.lastEnd, r.lastKind = host.Returned, host.Returned, t
	if n := len(host.Spans); n > 0 {
		r.lastEnd = host.Spans[n-1].End
	}

	t.add(&host, raw.spans, raw.load, host.Returned-wallFrom, gapsFrom)
	r.result.Tokens += int64(raw.load.logits)
	for _, g := range r.gauges {
		g.attribute(&host, gapsFrom, r.config.Stages)
	}
	r.keep(host)
}

func (r *Recorder) convert(s *backend.Span) profile.Span {
	span := profile.Span{
		Phase: phaseName(s.Phase), Block: -1, Stage: s.Stage, Start: r.Since(s.Start), End: r.Since(s.End),
	}
	if s.Phase.InCoil() {
		span.Block = s.Block
	}
	if !s.Queued.IsZero() {
		span.Launch, span.Queued, span.Submitted = true, r.Since(s.Queued), r.Since(s.Submitted)
	}
	return span
}

// keep stores whole cycles until one does not fit, so that the trace has no holes.
func (r *Recorder) keep(c profile.Cycle) {
	if r.room -= max(len(c.Spans), 1); r.room < 0 {
		r.room = 0
		r.result.DroppedSpans += int64(len(c.Spans))
		return
	}
	c.Spans = append([]profile.Span(nil), c.Spans...)
	r.result.Cycles = append(r.result.Cycles, c)
}

// AddRequest records a request that has ended.
func (r *Recorder) AddRequest(request profile.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.result.Requests) == maxRequests {
		r.result.DroppedRequests++
		return
	}
	r.result.Requests = append(r.result.Requests, request)
}

// Finish returns the profile, which lasted until end and took so much of the threads'
// time. No cycle or request may be added afterwards. Late readings are ignored.
func (r *Recorder) Finish(end time.Time, threads telemetry.ThreadTime) *profile.Profile {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tallyBatch()
	r.finished = true
	p := r.result
	p.Start, p.Duration, p.Stages, p.Bandwidth = r.start, r.Since(end), r.config.Stages, r.config.Bandwidth
	p.Disturbance = r.disturbance(threads)
	p.Prefill, p.Decode = r.prefill.summary(p.Disturbance != ""), r.decode.summary(p.Disturbance != "")
	for _, g := range r.gauges {
		if t := g.summary(p.Duration); len(t.Counters) > 0 {
			p.Telemetry = append(p.Telemetry, t)
		} else {
			p.Notes = append(p.Notes, "No telemetry from "+t.Device+": none of its counters could be read.")
		}
	}
	return &p
}
