package knownanswer

import (
	"context"
	"math"
	"slices"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu"
	"github.com/gptpipe/gptpipe/model"
)

// referenceTop is how many of the likeliest tokens a reference holds for a place.
const referenceTop = 8

// A Reference is the right answer at each place.
type Reference map[Place]Expected

// Expected is the right answer at one place.
type Expected struct {
	LogProb float32             // of the text's next token
	Top     []backend.Candidate // the likeliest tokens
	State   []float32
}

func (e Expected) notFinite() bool {
	return e.LogProb == impossible || slices.ContainsFunc(e.State, func(x float32) bool { return x-x != 0 })
}

// NewReference computes every place of some texts on the CPU back end, with the
// precision and the range of blocks of a configuration. It holds a copy of those
// weights in host memory until it returns.
func NewReference(ctx context.Context, checkpoint *model.Checkpoint, config backend.Config, texts Texts) (Reference, error) {
	b, err := openCPU(checkpoint, config, 1)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	return referenceFrom(ctx, b, checkpoint.Config(), config, texts)
}

func openCPU(checkpoint *model.Checkpoint, config backend.Config, slots int) (backend.Backend, error) {
	config.Slots, config.KVBytes, config.Logger = slots, 0, zap.NewNop()
	return cpu.New(checkpoint, config, cpu.Options{Dequantise: true})
}

func referenceFrom(ctx context.Context, b backend.Backend, m model.Config, config backend.Config, texts Texts) (Reference, error) {
	limits := b.Info().Limits
	top := min(referenceTop, m.Vocab)
	mostRows := min(limits.Rows, limits.Picks/2, limits.TopEntries/top)
	pages := PageRange(0, config.Positions(m))
	reference := make(Reference)
	for text, tokens := range texts {
		for position := 0; position < len(tokens)-1; position += mostRows {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			probes, rows := make([]Probe, 1), min(mostRows, len(tokens)-1-position)
			p := &probes[0]
			p.AddRun(texts, Place{text, position}, rows, 0, pages)
			for row := range rows {
				p.AddPick(texts, backend.Pick{Want: backend.WantScore, Row: row, Top: top})
				p.AddPick(texts, backend.Pick{Want: backend.WantHidden, Row: row})
			}
			p.fitStage(m, config)
			if err := Run(b, limits, probes); err != nil {
				return nil, err
			}
			reference.add(Answers(*p))
		}
	}
	return reference, nil
}

func (r Reference) add(answers []Answer) {
	for _, a := range answers {
		want := r[a.Place]
		if a.Want == backend.WantHidden {
			want.State = a.State
		} else {
			want.LogProb, want.Top = a.LogProb, a.Top
		}
		r[a.Place] = want
	}
}

// PageRange returns consecutive KV pages, from the first on, for so many positions.
func PageRange(first, positions int) []int32 {
	pages := make([]int32, backend.PagesFor(positions))
	for i := range pages {
		pages[i] = int32(first + i)
	}
	return pages
}

// A Deviation is how far the worst of some answers is from the reference. Either
// number may be NaN, so test it with [Deviation.Within].
type Deviation struct {
	LogProb float64 // in nats
	State   float64 // the norm of a state's error, over the norm of the state
}

// Within reports whether a deviation is no more than a tolerance.
func (d Deviation) Within(tolerance Deviation) bool {
	return d.LogProb <= tolerance.LogProb && d.State <= tolerance.State
}

// Deviation compares answers with the reference. It is infinite if there are none.
func (r Reference) Deviation(answers []Answer) Deviation {
	if len(answers) == 0 {
		return Deviation{math.Inf(1), math.Inf(1)}
	}
	var worst Deviation
	for _, a := range answers {
		want, known := r[a.Place]
		switch {
		case !known:
			return Deviation{math.Inf(1), math.Inf(1)}
		case a.Want == backend.WantHidden:
			worst.State = max(worst.State, relativeError(a.State, want.State))
		case a.Want == backend.WantSample:
			worst.LogProb = max(worst.LogProb, rankError(backend.Candidate{Token: a.Token, LogProb: a.LogProb}, 0, want.Top))
		default:
			worst.LogProb = max(worst.LogProb, distance(a.LogProb, want.LogProb))
		}
		for rank, c := range a.Top {
			worst.LogProb = max(worst.LogProb, rankError(c, rank, want.Top))
		}
	}
	return worst
}

// rankError judges a token that a back end put at a rank, where 0 is the likeliest.
// Its log-probability must be right, and near that of the token which belongs at
// that rank, so near-ties may come in either order.
func rankError(got backend.Candidate, rank int, want []backend.Candidate) float64 {
	if rank >= len(want) {
		return math.Inf(1)
	}
	i := slices.IndexFunc(want, func(c backend.Candidate) bool { return c.Token == got.Token })
	if i < 0 {
		i = len(want) - 1 // it is no likelier than that
	}
	return max(distance(got.LogProb, want[i].LogProb), distance(want[rank].LogProb, want[i].LogProb))
}

func distance(a, b float32) float64 { return math.Abs(float64(a) - float64(b)) }

func relativeError(got, want []float32) float64 {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	var errorSquares, squares float64
	for i := range want {
		off := distance(got[i], want[i])
		errorSquares, squares = errorSquares+off*off, squares+float64(want[i])*float64(want[i])
	}
	if errorSquares == 0 {
		return 0 // even if the state is all zeros
	}
	return math.Sqrt(errorSquares / squares)
}
