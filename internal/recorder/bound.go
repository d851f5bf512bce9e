package recorder

import (
	"cmp"
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/profile"
)

// bound divides the time of the phases that compute: first what their bytes need
// at the device's bandwidth, then the fixed cost of their spans, and the rest to
// arithmetic. They are taken together, because a kernel may fetch one phase's
// weights during another.
func (t *tally) bound() profile.Bound {
	var work amount
	for phase := backend.Embed; phase <= backend.Select; phase++ {
		work.add(&t.phases[phase].total)
	}
	var memory float64
	if t.config.Bandwidth > 0 {
		memory = min(work.bytes/t.config.Bandwidth, work.time.Seconds())
	}
	fixed := min(t.fixedCost()*float64(work.spans), work.time.Seconds()-memory)
	arithmetic := work.time.Seconds() - memory - fixed

	// A transfer is a few bytes: all of it is latency.
	waits := t.gaps.total.time + t.phases[backend.Upload].total.time + t.phases[backend.Download].total.time
	launches := waits.Seconds() + fixed
	sum := launches + memory + arithmetic
	if sum == 0 {
		return profile.Bound{}
	}
	return profile.Bound{Launches: launches / sum, Memory: memory / sum, Arithmetic: arithmetic / sum}
}

// fixedCost estimates the seconds that a span would take with nothing to do. A
// fused launch has no gaps to show it, because its barriers lie inside the spans.
//
// The matrix products of a cycle differ only in size, so a straight line through
// the smallest and the largest gives the time at size zero.
func (t *tally) fixedCost() float64 {
	products := []backend.Phase{backend.QKV, backend.Projection, backend.Up, backend.Down}
	if head := t.phases[backend.Logit].total.flops; head >= 2*t.rows*float64(t.config.Model.Width)*float64(t.config.Model.Vocab) {
		products = append(products, backend.Logit) // it ran on every row, as the others did
	}
	type point struct{ flops, seconds float64 }
	var points []point
	for _, phase := range products {
		if a := &t.phases[phase].total; a.spans > 0 {
			points = append(points, point{a.flops / float64(a.spans), a.time.Seconds() / float64(a.spans)})
		}
	}
	slices.SortStableFunc(points, func(a, b point) int { return cmp.Compare(a.flops, b.flops) })
	if len(points) < 2 {
		return 0
	}
	small, large := points[0], points[len(points)-1]
	if small.flops == large.flops {
		return 0
	}
	slope := max(0, (large.seconds-small.seconds)/(large.flops-small.flops))
	return max(0, small.seconds-slope*small.flops)
}
