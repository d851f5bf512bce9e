package knownanswer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/model"
)

var (
	// ErrWrong means that a back end's answers are further from the CPU back end's than
	// rounding explains.
	ErrWrong = errors.New("wrong answers")
	// ErrNotFinite means that there are no right answers to compare with, as when a
	// model's sums overflow.
	ErrNotFinite = errors.New("the model's answers on the device cpu are not finite")
)

// A Check is cycles of each size and kind for one back end, with their right answers.
type Check struct {
	suite
	config    backend.Config
	reference Reference
	draws     []backend.Result
}

// NewCheck computes the right answers on the CPU back end, for a back end of some limits
// that was built from a checkpoint and a configuration.
func NewCheck(checkpoint *model.Checkpoint, config backend.Config, limits backend.Limits, coverage Coverage) (*Check, error) {
	m := checkpoint.Config()
	m.Context = config.Positions(m)
	c := &Check{suite: newSuite(m, limits, coverage), config: config}
	config.Context = c.length
	b, err := openCPU(checkpoint, config, drawStreams)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	if c.reference, err = referenceFrom(context.Background(), b, m, config, c.texts); err != nil {
		return nil, err
	}
	if c.draws, err = c.draw(b); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(c.reference)), Expected.notFinite) {
		return nil, ErrNotFinite
	}
	return c, nil
}

// Run takes an idle back end through the check. It overwrites slots and KV pages, so it
// comes before any other use. After an error the back end should be closed.
func (c *Check) Run(b backend.Backend) error {
	probes := c.probes()
	for i := range probes {
		probes[i].fitStage(c.model, c.config)
	}
	if err := Run(b, c.limits, probes); err != nil {
		return err
	}
	allowed := tolerance(c.config.Weights)
	if got := c.reference.Deviation(Answers(probes...)); !got.Within(allowed) {
		return fmt.Errorf("%w: against the device cpu, log-probabilities are off by up to %.3g (%g is allowed) "+
			"and hidden states by a share of %.3g (%g)", ErrWrong, got.LogProb, allowed.LogProb, got.State, allowed.State)
	}
	if err := c.checkRank(b, allowed.LogProb); err != nil {
		return err
	}
	draws, err := c.draw(b)
	if err != nil {
		return err
	}
	for i, want := range c.draws {
		if got := draws[i]; got.Token != want.Token || !(distance(got.LogProb, want.LogProb) <= allowed.LogProb) {
			return fmt.Errorf("%w: draw %d is token %d with a log-probability of %.3g, and on the device cpu %d with %.3g",
				ErrWrong, i, got.Token, got.LogProb, want.Token, want.LogProb)
		}
	}
	return nil
}

// checkRank scores the likeliest token of the text's last row. Wrong logits can leave a
// row's log-sum-exp, and so any one score, nearly right, but hardly that token's rank.
func (c *Check) checkRank(b backend.Backend, allowed float64) error {
	top := c.reference[Place{0, c.length - 1}].Top
	if len(top) == 0 { // a stage without the LM head
		return nil
	}
	probes := []Probe{c.lastRow(backend.Pick{Want: backend.WantScore})}
	probes[0].Cycle.Picks[0].Target = top[0].Token
	probes[0].fitStage(c.model, c.config)
	if err := Run(b, c.limits, probes); err != nil {
		return err
	}
	rank := int(probes[0].Cycle.Results[0].Rank)
	if rank < 1 || distance(top[0].LogProb, top[min(rank, len(top))-1].LogProb) > allowed {
		return fmt.Errorf("%w: the token that is likeliest on the device cpu has the rank %d", ErrWrong, rank)
	}
	return nil
}

// tolerance is how far rounding may take two right back ends apart, on any model.
// Both have the same weights, but tensor cores round the matmuls' inputs to f16. A kernel
// that drops or misplaces a tile is off by whole nats. Smaller faults are for the
// conformance suite.
func tolerance(weights model.Precision) Deviation {
	if weights == model.F32 {
		return Deviation{LogProb: 0.02, State: 0.001}
	}
	return Deviation{LogProb: 0.25, State: 0.02}
}
