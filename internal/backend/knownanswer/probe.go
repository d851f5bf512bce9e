// Package knownanswer runs fixed token sequences through a back end and compares
// what it answers with the CPU back end, which shares no kernel and no setting
// with the others.
//
// A [Check] is the test that a back end takes when a model opens. The tuner builds
// its timed workloads from the same parts: [Texts], [Probe] and [Reference].
package knownanswer

import (
	"math/rand/v2"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/model"
)

// Texts are random token sequences, the same in every process. A back end is fed
// these and never its own samples, so that one near-tie cannot change all that
// follows. Each has one token more than is fed, as the last target to score.
type Texts [][]int32

// NewTexts returns texts of which so many positions may be fed.
func NewTexts(vocab int, lengths ...int) Texts {
	texts, r := make(Texts, len(lengths)), rand.New(rand.NewPCG(1, 1))
	for i, length := range lengths {
		for range length + 1 {
			texts[i] = append(texts[i], r.Int32N(int32(vocab)))
		}
	}
	return texts
}

// A Place is a position in one of the texts.
type Place struct{ Text, Position int }

// A Probe is a cycle that remembers which place each of its rows computes.
type Probe struct {
	Cycle  backend.Cycle
	places []Place
}

// AddRun adds so many rows of a text, from a place on, as the run of a slot.
func (p *Probe) AddRun(texts Texts, from Place, rows, slot int, pages []int32) {
	p.Cycle.Runs = append(p.Cycle.Runs, backend.Run{
		Slot: slot, Position: from.Position, Tokens: texts[from.Text][from.Position:][:rows], Pages: pages,
	})
	for row := range rows {
		p.places = append(p.places, Place{from.Text, from.Position + row})
	}
}

// AddPick adds a pick of a row that has been added. A score's target is the
// text's next token.
func (p *Probe) AddPick(texts Texts, pick backend.Pick) {
	if at := p.places[pick.Row]; pick.Want == backend.WantScore {
		pick.Target = texts[at.Text][at.Position+1]
	}
	p.Cycle.Picks = append(p.Cycle.Picks, pick)
}

// StartGreedy makes a slot sample greedily, from this cycle on.
func (p *Probe) StartGreedy(slot int, prompt []int32) {
	p.Cycle.Starts = append(p.Cycle.Starts, backend.Start{Slot: slot, Sampler: new(backend.Sampler), Prompt: prompt})
}

// fitStage adapts a probe to a back end that runs only some of the blocks. One
// that does not embed is given a random residual stream, which depends only on the
// place. One that does not end the model answers with its residual stream.
func (p *Probe) fitStage(m model.Config, config backend.Config) {
	first, end := config.Range(m)
	if end < m.Blocks {
		p.Cycle.Starts, p.Cycle.Picks = nil, nil
		p.Cycle.Output = make([]float32, len(p.places)*m.Width)
	}
	if first == 0 {
		return
	}
	for _, at := range p.places {
		r := rand.New(rand.NewPCG(uint64(at.Text), uint64(at.Position)))
		for range m.Width {
			p.Cycle.Input = append(p.Cycle.Input, float32(r.NormFloat64()))
		}
	}
}

// Run runs probes as the scheduler would, with the queue depth and the flush
// interval of the back end's limits.
func Run(b backend.Backend, limits backend.Limits, probes []Probe) error {
	for submitted, waited := 0, 0; waited < len(probes); {
		if submitted == len(probes) || submitted-waited >= limits.Depth {
			if err := b.Wait(&probes[waited].Cycle); err != nil {
				return err
			}
			waited++
			continue
		}
		if err := b.Submit(&probes[submitted].Cycle); err != nil {
			return err
		}
		if submitted++; limits.FlushEvery > 0 && submitted%limits.FlushEvery == 0 {
			if err := b.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// An Answer is what a back end said of one place.
type Answer struct {
	Place
	Want    backend.Want
	Token   int32 // the greedy choice for a sample, and the text's next token for a score
	LogProb float32
	Top     []backend.Candidate `json:",omitempty"`
	// State, for WantHidden, is the hidden state, or the residual stream that a
	// stage hands on.
	State []float32 `json:",omitempty"`
}

// impossible stands for a log-probability of NaN, which the tuner's JSON cannot carry.
const impossible = 1e9

// Answers returns the answers of probes that have run.
func Answers(probes ...Probe) []Answer {
	var answers []Answer
	for _, p := range probes {
		for i, result := range p.Cycle.Results {
			if !result.Finite() {
				result.LogProb = impossible
			}
			pick := p.Cycle.Picks[i]
			answers = append(answers, Answer{p.places[pick.Row], pick.Want, result.Token, result.LogProb, result.Top, result.Hidden})
		}
		if width := len(p.Cycle.Output) / len(p.places); width > 0 {
			for row, at := range p.places {
				answers = append(answers, Answer{Place: at, Want: backend.WantHidden, State: p.Cycle.Output[row*width:][:width]})
			}
		}
	}
	return answers
}
