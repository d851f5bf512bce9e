package recorder

import (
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
// megakernel has no gaps to show it, because its barriers lie inside the spans.
//
// The matmuls of a cycle differ only in size, so a least-squares line through them
// gives the time at size zero. It takes them all, because in a megakernel one
// matmul's wait can fall in the phase before it.
func (t *tally) fixedCost() float64 {
	matmuls := []backend.Phase{backend.QKV, backend.Projection, backend.Up, backend.Down}
	if lmHead := t.phases[backend.Logit].total.flops; lmHead >= 2*t.rows*float64(t.config.Model.Width)*float64(t.config.Model.Vocab) {
		matmuls = append(matmuls, backend.Logit) // it ran on every row, as the others did
	}
	var n, flops, seconds, squares, crossed float64 // sums over the matmuls
	for _, phase := range matmuls {
		if a := &t.phases[phase].total; a.spans > 0 {
			x, y := a.flops/float64(a.spans), a.time.Seconds()/float64(a.spans)
			n, flops, seconds, squares, crossed = n+1, flops+x, seconds+y, squares+x*x, crossed+x*y
		}
	}
	spread := n*squares - flops*flops
	if spread <= 0 {
		return 0
	}
	slope := max(0, (n*crossed-flops*seconds)/spread)
	return max(0, (seconds-slope*flops)/n)
}
