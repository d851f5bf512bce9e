package tune

import (
	"context"
	"math"
	"slices"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu"
	"github.com/gptpipe/gptpipe/model"
)

// An answer is what a candidate said of one place.
type answer struct {
	place
	Sampled bool // Token is its greedy choice, not the text's next token
	Token   int32
	LogProb float32
}

// A reference is the right answer at each place. It comes from the CPU back end,
// which shares no kernel and no setting with the candidates.
type reference map[place]backend.Result

func computeReference(ctx context.Context, checkpoint *model.Checkpoint, weights model.Precision, s *script) (reference, error) {
	const likeliest = 8
	b, err := cpu.New(checkpoint, backend.Config{Weights: weights, Slots: 1, Logger: zap.NewNop()}, cpu.Options{})
	if err != nil {
		return nil, err
	}
	defer b.Close()
	limits, top := b.Info().Limits, min(likeliest, checkpoint.Config().Vocab)
	most := min(limits.Rows, limits.TopEntries/top)
	answers := make(reference)
	for text, tokens := range s.texts {
		for position := 0; position < len(tokens)-1; position += most {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			rows := min(most, len(tokens)-1-position)
			steps := []step{{cycle: backend.Cycle{Runs: []backend.Run{s.run(0, text, position, rows)}}}}
			c := &steps[0].cycle
			for row := range rows {
				c.Picks = append(c.Picks, backend.Pick{Want: backend.WantScore, Row: row, Target: tokens[position+row+1], Top: top})
			}
			if err := play(b, limits, steps); err != nil {
				return nil, err
			}
			for row, result := range c.Results {
				answers[place{text, position + row}] = result
			}
		}
	}
	return answers, nil
}

// deviation returns how far the worst answer is from the reference, in nats. A
// greedy choice is as far off as it is less likely than the best, so near-ties pass.
func (r reference) deviation(answers []answer) float64 {
	if len(answers) == 0 {
		return math.Inf(1)
	}
	var worst float64
	note := func(a, b float32) { worst = max(worst, math.Abs(float64(a)-float64(b))) }
	for _, a := range answers {
		want, known := r[a.place]
		if !known {
			return math.Inf(1)
		}
		if !a.Sampled {
			note(a.LogProb, want.LogProb)
			continue
		}
		rank := slices.IndexFunc(want.Top, func(c backend.Candidate) bool { return c.Token == a.Token })
		if rank < 0 {
			rank = len(want.Top) - 1 // it is no likelier than that
		}
		note(a.LogProb, want.Top[rank].LogProb)
		note(want.Top[0].LogProb, want.Top[rank].LogProb)
	}
	return worst
}
