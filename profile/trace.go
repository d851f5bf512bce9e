package profile

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gptpipe/gptpipe/internal/observe/trace"
)

// traceVersion rises when tracks or their names change meaning.
const traceVersion = 1

// WriteTrace writes Chrome trace JSON, which Perfetto opens.
// It has tracks for requests, the host's cycles and each stage's kernels, arrows
// from where work was queued to where it ran, and counters for the load and the
// telemetry.
func (p *Profile) WriteTrace(w io.Writer) error {
	t := tracer{Writer: trace.NewWriter(w)}
	t.requests(p.Requests)

	host := t.Group("Host")
	t.scheduler, t.inFlight = t.Track(host, "scheduler"), t.TrackSet(host, "cycles")
	for i, stage := range p.Stages {
		name := stage.describe()
		if len(p.Stages) > 1 {
			name = fmt.Sprintf("Stage %d: %s", i, name)
		}
		t.kernels = append(t.kernels, t.Track(t.Group(name), "kernels"))
	}
	for i := range p.Cycles {
		t.cycle(&p.Cycles[i])
	}
	t.load(host, p.Cycles)
	for i := range p.Telemetry {
		t.telemetry(&p.Telemetry[i])
	}
	return t.Close(trace.Args{
		"version": fmt.Sprint("gptpipe trace ", traceVersion), "model": p.Model, "start": p.Start,
		"dropped_spans": p.DroppedSpans, "dropped_requests": p.DroppedRequests,
	})
}

type tracer struct {
	*trace.Writer
	scheduler trace.Track
	inFlight  *trace.TrackSet
	kernels   []trace.Track // by stage
}

func (t *tracer) requests(requests []Request) {
	tracks := t.TrackSet(t.Group("Requests"), "requests")
	byArrival := func(a, b Request) int { return cmp.Compare(a.Queued, b.Queued) }
	for _, r := range slices.SortedFunc(slices.Values(requests), byArrival) {
		args := trace.Args{
			"prompt_tokens": r.PromptTokens, "reused_tokens": r.ReusedTokens,
			"scored_tokens": r.ScoredTokens, "generated_tokens": r.GeneratedTokens,
		}
		if r.Err != nil {
			args["error"] = r.Err.Error()
		}
		// Viewers drop what lies before zero.
		moments := []time.Duration{max(r.Queued, 0), max(r.Started, 0), max(r.FirstOutput, 0), r.Ended}
		track := tracks.Take(moments[0], r.Ended)
		t.Slice(track, fmt.Sprintf("request %d", r.ID), moments[0], r.Ended, args)
		for i, name := range []string{"waiting", "to first output", "streaming"} {
			if moments[i] < moments[i+1] {
				t.Slice(track, name, moments[i], moments[i+1], nil)
			}
		}
	}
}

func (t *tracer) cycle(c *Cycle) {
	name := "decode"
	if c.PromptRows > 0 {
		name = "prefill"
	}
	number := trace.Args{"cycle": c.Number}
	t.Slice(t.inFlight.Take(c.Planned, c.Retired), name, c.Planned, c.Retired,
		trace.Args{"cycle": c.Number, "decode_rows": c.DecodeRows, "prompt_rows": c.PromptRows})
	t.Slice(t.scheduler, "enqueue", c.Planned, c.Submitted, number)
	t.Slice(t.scheduler, "wait", c.Awaited, c.Returned, number)
	t.Slice(t.scheduler, "deliver", c.Returned, c.Retired, number)

	for rest := c.Spans; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[0].Block >= 0 && rest[n].Block == rest[0].Block && rest[n].Stage == rest[0].Stage {
			n++
		}
		if rest[0].Block >= 0 {
			t.Slice(t.kernels[rest[0].Stage], fmt.Sprintf("coil %d", rest[0].Block), rest[0].Start, rest[n-1].End, number)
		}
		for _, s := range rest[:n] {
			t.span(c, s)
		}
		rest = rest[n:]
	}
	t.flows(c)
}

func (t *tracer) span(c *Cycle, s Span) {
	args := trace.Args{"cycle": c.Number}
	if s.Block >= 0 {
		args["block"] = s.Block
	}
	if s.Launch {
		args["queued_us"], args["submitted_us"] = microseconds(s.Queued), microseconds(s.Submitted)
	}
	t.Slice(t.kernels[s.Stage], string(s.Phase), s.Start, s.End, args)
}

// flows draws an arrow to each launch from the host, to a cycle's first span on
// any device, and from each stage to the next.
func (t *tracer) flows(c *Cycle) {
	// An arrow binds to the slice around its end, which an edge leaves in doubt.
	middle := func(start, end time.Duration) time.Duration { return start + (end-start)/2 }
	for i, s := range c.Spans {
		target := middle(s.Start, s.End)
		if i > 0 && c.Spans[i-1].Stage != s.Stage {
			last := c.Spans[i-1]
			t.Flow("activations", t.kernels[last.Stage], min(middle(last.Start, last.End), target), t.kernels[s.Stage], target)
		}
		if s.Launch || i == 0 {
			// The device's clock is only estimated, so Queued may stray from the enqueue.
			queued := max(c.Planned+1, min(s.Queued, c.Submitted-1, target))
			t.Flow("enqueue", t.scheduler, queued, t.kernels[s.Stage], target)
		}
	}
}

func (t *tracer) load(host trace.Group, cycles []Cycle) {
	type change struct {
		at     time.Duration
		change int
	}
	var changes []change
	for i, c := range cycles {
		changes = append(changes, change{c.Planned, +1}, change{c.Retired, -1})
		t.Counter(host, "batch", "rows", c.Planned, float64(c.DecodeRows+c.PromptRows))
		if next := i + 1; next == len(cycles) || cycles[next].Planned > c.Retired && cycles[next].DecodeRows == 0 {
			t.Counter(host, "batch", "rows", c.Retired, 0)
		}
		t.Counter(host, "KV in use", "pages", c.Retired, float64(c.PagesUsed))
		t.Counter(host, "KV cached", "pages", c.Retired, float64(c.PagesCached))
	}
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	inFlight := 0
	for _, s := range changes {
		inFlight += s.change
		t.Counter(host, "in flight", "cycles", s.at, float64(inFlight))
	}
}

func (t *tracer) telemetry(device *Telemetry) {
	group := t.Group("Telemetry of " + device.describe())
	track := t.Track(group, "sampled during")
	for _, s := range device.Samples {
		args := trace.Args{}
		if s.Block >= 0 {
			args["block"] = s.Block
		}
		for _, label := range counterLabels() {
			if value, ok := s.Values[label.counter]; ok {
				t.Counter(group, label.name, label.unit, s.At, value/label.perUnit)
				args[string(label.counter)] = value
			}
		}
		t.Slice(track, during(s.Phase, s.Prefill), s.At, s.At, args)
	}
}
