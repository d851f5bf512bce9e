package knownanswer

import (
	"context"
	"errors"
	"fmt"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/model"
)

// ErrWrong means that a back end's answers are further from the CPU back end's than
// rounding explains.
var ErrWrong = errors.New("wrong answers")

// Check runs cycles of each size and kind through an idle back end that was built
// from a checkpoint and a configuration, and compares its answers with those of the
// CPU back end. It overwrites slots and KV pages, so it comes before any other use.
// After an error the back end should be closed.
func Check(b backend.Backend, checkpoint *model.Checkpoint, config backend.Config) error {
	m := checkpoint.Config()
	m.Context = config.Positions(m)
	s := newSuite(m, b.Info().Limits)
	reference, err := NewReference(context.Background(), checkpoint, config, s.texts)
	if err != nil {
		return fmt.Errorf("computing the right answers on the device cpu: %w", err)
	}
	probes := s.probes()
	for i := range probes {
		probes[i].fitStage(s.model, config)
	}
	if err := Run(b, s.limits, probes); err != nil {
		return err
	}
	if got, allowed := reference.Deviation(Answers(probes...)), tolerance(config.Weights); !got.Within(allowed) {
		return fmt.Errorf("%w: against the device cpu, log-probabilities are off by up to %.3g (%g is allowed) "+
			"and hidden states by a share of %.3g (%g)", ErrWrong, got.LogProb, allowed.LogProb, got.State, allowed.State)
	}
	return nil
}

// tolerance is how far rounding may take two right back ends apart, on any model.
// Both have the same weights, but they round the matmuls' inputs differently: tensor
// cores to f16, and the CPU to int8 where the weights are. A kernel that drops or
// misplaces a tile is off by whole nats. Smaller faults are for the conformance suite.
func tolerance(weights model.Precision) Deviation {
	switch weights {
	case model.F32:
		return Deviation{LogProb: 0.02, State: 0.001}
	case model.F16:
		return Deviation{LogProb: 0.25, State: 0.02}
	}
	return Deviation{LogProb: 0.5, State: 0.05}
}

// LargestCycle returns the rows of the largest cycle that [Check] gives a back end.
// A pass says nothing of kernels that only larger cycles use.
func LargestCycle(m model.Config, limits backend.Limits) int { return newSuite(m, limits).mostRows }

// A suite is the cycles of a check. A back end chooses its kernels by a cycle's
// rows and picks, at thresholds that depend on its settings, so the suite has
// cycles on both sides of every threshold that settings can give.
type suite struct {
	model  model.Config
	limits backend.Limits
	// There is one text, which every stream reads, so that the reference costs the
	// same however large the cycles are.
	texts    Texts
	length   int
	mostRows int
}

func newSuite(m model.Config, limits backend.Limits) suite {
	// Split-KV attention starts by position 400. A longer text is only of use where
	// there are too few slots to fill a cycle without it.
	const shortest, longest = 512, 1024
	length := min(max((limits.Rows+limits.Slots-1)/limits.Slots, shortest), longest, m.Context, limits.Rows)
	streams := min(limits.Slots, limits.Pages/backend.PagesFor(length))
	return suite{m, limits, NewTexts(m.Vocab, length), length, min(streams*length, limits.Rows)}
}

func (s suite) probes() []Probe {
	return append(s.promptChunks(), s.largestCycle(), s.decodeBatch(),
		s.lastRow(backend.Pick{Want: backend.WantSample}),
		s.lastRow(backend.Pick{Want: backend.WantScore}),
		s.lastRow(backend.Pick{Want: backend.WantScore, Top: 1}))
}

func (s suite) addRun(p *Probe, stream, position, rows int) {
	p.AddRun(s.texts, Place{0, position}, rows, stream, PageRange(stream*backend.PagesFor(s.length), s.length))
}

// promptChunks feeds one stream in chunks of rising size: for the GEMV and the
// megakernels, and then for small and large GEMM tiles and flash attention. No size
// fills its last tile. Each comes twice, once with a pick of a hidden state, which a
// back end that has megakernels answers with the coils that they fall back to.
func (s suite) promptChunks() []Probe {
	var probes []Probe
	position := 0
	for _, rows := range []int{1, 2, 13, 29, 61, 125} {
		for _, last := range []backend.Want{backend.WantSample, backend.WantHidden} {
			if rows = min(rows, s.length); position+rows > s.length {
				position = 0
			}
			var p Probe
			s.addRun(&p, 0, position, rows)
			s.addScores(&p, rows-1)
			p.AddPick(s.texts, backend.Pick{Want: last, Row: rows - 1})
			probes, position = append(probes, p), position+rows
		}
	}
	probes[0].StartGreedy(0, s.texts[0][:1])
	return probes
}

// addScores scores the first rows of a probe. Most also ask for their top-k, which
// takes all their logits, so that the logits' matmul has many rows too.
func (s suite) addScores(p *Probe, rows int) {
	for row := range rows {
		pick := backend.Pick{Want: backend.WantScore, Row: row}
		if row%4 != 0 {
			pick.Top = min(referenceTop/2, s.model.Vocab, s.limits.TopEntries/rows)
		}
		p.AddPick(s.texts, pick)
	}
}

// largestCycle is as large as the back end allows, since the largest tiles are kept
// for cycles with enough of them to fill the device.
func (s suite) largestCycle() (p Probe) {
	const scoreEvery = 5 // odd, so that the scored rows fall all over a tile
	for stream := 0; stream*s.length < s.mostRows; stream++ {
		s.addRun(&p, stream, 0, min(s.length, s.mostRows-stream*s.length))
	}
	for row := s.mostRows - 1; row >= 0; row -= scoreEvery {
		p.AddPick(s.texts, backend.Pick{Want: backend.WantScore, Row: row})
	}
	return p
}

// decodeBatch samples a row of each of several streams that largestCycle has
// filled, each at another position.
func (s suite) decodeBatch() (p Probe) {
	const mostStreams = 7
	for stream := range min(s.mostRows/s.length, mostStreams) {
		position := (s.length - 1) / (stream + 1)
		p.StartGreedy(stream, s.texts[0][:position+1])
		s.addRun(&p, stream, position, 1)
		p.AddPick(s.texts, backend.Pick{Want: backend.WantSample, Row: stream})
	}
	return p
}

// lastRow is one row that attends to the whole text.
func (s suite) lastRow(pick backend.Pick) (p Probe) {
	s.addRun(&p, 0, s.length-1, 1)
	p.AddPick(s.texts, pick)
	return p
}
