package soak

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gptpipe/gptpipe/gpt"
	"github.com/gptpipe/gptpipe/internal/backend"
)

// The tasks that the audit treats apart from the other readers.
const (
	generator = "generate" // the call between the stamps T0 and T1
	canceller = "cancel"
)

// Alone, the generator goes on for so many tokens and so much time, which sizes
// the other runs to the device.
const (
	leastTokens = 24
	leastTime   = 150 * time.Millisecond
)

// A task makes one call and notes its results.
type task struct {
	name string
	do   func(context.Context, *call) error
}

// A workload is the same calls in every process, for a given model.
type workload struct {
	model *gpt.Model
	alone bool
}

// ids returns the start of a random text, which leaves room in the context.
func (w workload) ids(text uint64, n int) []int32 {
	config, rng := w.model.Info().Model, rand.New(rand.NewPCG(text, 0))
	ids := make([]int32, min(n, (config.Context+1)/2))
	for i := range ids {
		ids[i] = rng.Int32N(int32(config.Vocab))
	}
	return ids
}

// generator asks for the given tokens, or with 0 for all that fit. It tells
// progress how many it has.
func (w workload) generator(tokens int, progress func(int)) task {
	return task{generator, func(ctx context.Context, c *call) error {
		var first time.Time
		return w.generate(ctx, c, gpt.Request{Tokens: w.ids(1, 17), MaxTokens: tokens}, func(n int) bool {
			if progress(n); n == 1 {
				first = time.Now()
			}
			return !w.alone || n < leastTokens || time.Since(first) < leastTime
		})
	}}
}

// readers returns the tasks that run beside the generator. One of them cancels
// its call after so many tokens.
func (w workload) readers(cancelAfter int) []task {
	tasks := []task{
		{"score", func(ctx context.Context, c *call) error {
			return w.score(ctx, c, gpt.ScoreRequest{Tokens: w.ids(2, 19)})
		}},
		{"embed", func(ctx context.Context, c *call) (err error) {
			c.Embedding, err = w.model.Embed(ctx, gpt.EmbedRequest{Tokens: w.ids(3, 7)})
			return err
		}},
		{"sample", func(ctx context.Context, c *call) error {
			request := gpt.Request{
				Tokens: w.ids(4, 3), MaxTokens: 6, Samples: 2,
				Sampling: gpt.Sampling{Temperature: 1, Seed: new(uint64(1))},
			}
			return w.generate(ctx, c, request, func(int) bool { return true })
		}},
		{canceller, func(ctx context.Context, c *call) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			// The prompt starts with the generator's, so it may find that one cached.
			return w.generate(ctx, c, gpt.Request{Tokens: w.ids(1, 19)}, func(n int) bool {
				if n == cancelAfter {
					cancel()
				}
				return true
			})
		}},
	}
	const text = "Naïve readers won't wait: 42 at once."
	if _, err := w.model.Encode(text); err == nil {
		tasks = append(tasks, task{"score text", func(ctx context.Context, c *call) error {
			return w.score(ctx, c, gpt.ScoreRequest{Text: text})
		}})
	}
	return tasks
}

// penalised returns two long samples whose every token depends on which earlier
// ones were sampled, as must still be known after a pre-emption.
func (w workload) penalised() (tasks []task) {
	for i, name := range []string{"penalise", "penalise and bias"} {
		request := gpt.Request{
			Tokens: w.ids(uint64(5+i), 9), MaxTokens: 40,
			Sampling: gpt.Sampling{Temperature: 1, Seed: new(uint64(2 + i)), PresencePenalty: 1.5, FrequencyPenalty: 2},
		}
		if i > 0 {
			// Favoured tokens come again, so that the penalties decide.
			request.Sampling.Bias = map[int32]float64{}
			for _, id := range request.Tokens {
				request.Sampling.Bias[id] = 20
			}
		}
		tasks = append(tasks, task{name, func(ctx context.Context, c *call) error {
			return w.generate(ctx, c, request, func(int) bool { return true })
		}})
	}
	return tasks
}

func (w workload) score(ctx context.Context, c *call, request gpt.ScoreRequest) error {
	for score, err := range w.model.Score(ctx, request) {
		if err != nil {
			return err
		}
		c.Tokens, c.LogProbs = append(c.Tokens, score.Token), append(c.LogProbs, score.LogProb)
	}
	return nil
}

// generate notes a request's last sample, for as long as more says.
func (w workload) generate(ctx context.Context, c *call, request gpt.Request, more func(tokens int) bool) error {
	request.IgnoreEndOfText = true
	sample, vocab := max(request.Samples-1, 0), w.model.Info().Model.Vocab
	if w.alone {
		if request.Top = vocab; request.Sampling.Temperature == 0 {
			request.Top = min(2, vocab)
		}
	}
	for chunk, err := range w.model.Generate(ctx, request) {
		if err != nil {
			return err
		}
		if chunk.Sample != sample {
			continue
		}
		if w.alone {
			c.Margins = append(c.Margins, margin(chunk, request.Sampling, len(request.Tokens), c.Tokens))
		}
		c.Tokens, c.LogProbs = append(c.Tokens, chunk.Token), append(c.LogProbs, chunk.LogProb)
		if !more(len(c.Tokens)) {
			break
		}
	}
	return nil
}

// margin returns how far the chosen token led the next best: only where that is small
// may rounding choose another. At a temperature of 1 the margin includes each
// token's bias, its penalty for the earlier samples, and its noise; see [backend.Sampler].
func margin(chunk gpt.Chunk, s gpt.Sampling, promptLength int, earlier []int32) float32 {
	position, counts := promptLength+len(earlier), map[int32]float64{}
	for _, id := range earlier {
		counts[id]++
	}
	scores := []float64{-math.MaxFloat32 / 2}
	for _, candidate := range chunk.Top {
		n := counts[candidate.ID]
		score := float64(candidate.LogProb) + s.Bias[candidate.ID] - min(n, 1)*s.PresencePenalty - n*s.FrequencyPenalty
		if s.Temperature != 0 {
			key := backend.DrawKey(*s.Seed+uint64(chunk.Sample), position)
			score -= math.Log(-math.Log(float64(backend.Uniform(key, candidate.ID))))
		}
		scores = append(scores, score)
	}
	slices.Sort(scores)
	return float32(scores[len(scores)-1] - scores[max(len(scores)-2, 0)])
}

func ending(err error) string {
	switch {
	case err == nil:
		return finished
	case errors.Is(err, context.Canceled):
		return cancelled
	case errors.Is(err, gpt.ErrClosed):
		return closed
	}
	return "error: " + err.Error()
}
