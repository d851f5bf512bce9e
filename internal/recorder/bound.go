package recorder

import (
	"cmp"
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/profile"
)

// bound divides each phase's time: first the fixed cost of its spans, then what
// its bytes need at the device's bandwidth, and the rest to arithmetic.
func (t *tally) bound() profile.Bound {
	fixed := t.fixedCost()
	launches, memory, arithmetic := t.gaps.total.time.Seconds(), 0.0, 0.0
	for phase := range phaseCount {
		a := &t.phases[phase].total
		rest := a.time.Seconds()
		take := func(seconds float64) float64 {
			seconds = min(seconds, rest)
			rest -= seconds
			return seconds
		}
		if phase == backend.Upload || phase == backend.Download {
			launches += take(rest) // a few bytes: all of it is latency
		}
		launches += take(fixed * float64(a.spans))
		if t.config.Bandwidth > 0 {
			memory += take(a.bytes / t.config.Bandwidth)
		}
		arithmetic += rest
	}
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
