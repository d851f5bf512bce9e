package soak

import (
	"fmt"
	"math"

	"github.com/gptpipe/gptpipe/gpt"
)

// bounds are how far a result may be from its value alone.
type bounds struct{ logProb, embedding float64 }

// boundsFor allows for a batch being summed in another order and, below f32, for
// its inputs being rounded where a single row's are not.
func boundsFor(p gpt.Precision) bounds {
	if p == gpt.F32 {
		return bounds{0.002, 0.0001}
	}
	return bounds{0.1, 0.002}
}

// compare holds a run's results to those alone.
func (a *auditor) compare(log *runLog) error {
	for _, got := range log.calls {
		if err := a.compareCall(got, log.plan.Arm); err != nil {
			return fmt.Errorf("%s: %w", got.Task, err)
		}
	}
	return nil
}

func (a *auditor) compareCall(got call, arm Arm) error {
	want := a.alone[got.Task]
	// These two ask for all the tokens that fit, and are cut short.
	openEnded := got.Task == canceller || got.Task == generator && (arm == Close || arm == Pressure)
	sizes := func(c call) [3]int { return [3]int{len(c.Tokens), len(c.LogProbs), len(c.Embedding)} }
	if got.Ending == finished && !openEnded && sizes(got) != sizes(want) {
		return fmt.Errorf("%v tokens, log-probabilities and elements, and alone %v", sizes(got), sizes(want))
	}
	for i := range min(len(got.Embedding), len(want.Embedding)) {
		if math.Abs(float64(got.Embedding[i]-want.Embedding[i])) > a.bounds.embedding {
			return fmt.Errorf("element %d is %g, and alone %g", i, got.Embedding[i], want.Embedding[i])
		}
	}
	for i := range min(len(got.Tokens), len(got.LogProbs), len(want.Tokens), len(want.LogProbs)) {
		if got.Tokens[i] != want.Tokens[i] {
			if i < len(want.Margins) && float64(want.Margins[i]) < a.bounds.logProb {
				return nil // a near-tie, after which the texts have nothing in common
			}
			return fmt.Errorf("token %d is %d, and alone %d", i, got.Tokens[i], want.Tokens[i])
		}
		difference := math.Abs(float64(got.LogProbs[i]) - float64(want.LogProbs[i]))
		a.report.Difference = max(a.report.Difference, difference)
		if difference > a.bounds.logProb {
			return fmt.Errorf("token %d has log-probability %g, and alone %g", i, got.LogProbs[i], want.LogProbs[i])
		}
	}
	return nil
}
