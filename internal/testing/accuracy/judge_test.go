package accuracy

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gptpipe/gptpipe/gpt"
)

// bounds are how far results may be from transformers'.
type bounds struct {
	perplexity float64 // as a share
	// worst and mean bound the error of a log-probability. A greedy token may
	// differ where the two best are closer than worst.
	worst, mean float64
}

// boundsFor returns what the library promises: each log-probability at f32, and
// the perplexity below it. Errors of both signs cancel in a perplexity, so there
// the mean error is held to ten times that bound, and any one to a hundred times.
func boundsFor(model string, p gpt.Precision) bounds {
	switch {
	case p == gpt.F32 && strings.HasPrefix(model, "pythia"):
		return bounds{0.002, 0.02, 0.002} // transformers' float32 is itself 0.004 from float64
	case p == gpt.F32:
		return bounds{0.002, 0.002, 0.002}
	case p == gpt.F16:
		return bounds{0.002, 0.2, 0.02}
	}
	return bounds{0.01, 1, 0.1}
}

// A tally gathers the errors of log-probabilities.
type tally struct {
	count            int
	sum, size, worst float64
	where            string // of the worst
}

func (e *tally) add(got float32, want float64, format string, args ...any) {
	off := float64(got) - want
	e.count, e.sum, e.size = e.count+1, e.sum+off, e.size+math.Abs(off)
	if !(math.Abs(off) <= e.worst) {
		e.worst, e.where = math.Abs(off), fmt.Sprintf(format, args...)+fmt.Sprintf(": %g, want %g", got, want)
	}
}

func (e *tally) judge(t *testing.T, b bounds, also string) {
	t.Helper()
	mean := e.size / float64(e.count)
	t.Logf("%d tokens, mean error %.2g, worst %.2g, %s", e.count, mean, e.worst, also)
	if !(e.worst <= b.worst && mean <= b.mean) {
		t.Errorf("want a mean error within %g and none over %g; the worst is %s", b.mean, b.worst, e.where)
	}
}

// judgeScores compares the log-probabilities of a text's first tokens.
func judgeScores(t *testing.T, got []float32, want []float64, b bounds) {
	t.Helper()
	var errors tally
	var total float64
	for i, logProb := range got {
		errors.add(logProb, want[i], "token %d", i+1)
		total += want[i]
	}
	n := float64(len(got))
	off := math.Expm1(-errors.sum / n)
	errors.judge(t, b, fmt.Sprintf("perplexity %.4f%+.4f%%", math.Exp(-total/n), 100*off))
	if !(math.Abs(off) <= b.perplexity) {
		t.Errorf("want a perplexity within %g%%", 100*b.perplexity)
	}
}

// checkScore scores a whole text by prefill.
func checkScore(t *testing.T, m *gpt.Model, request gpt.ScoreRequest, want []float64, b bounds) {
	t.Helper()
	var got []float32
	for score, err := range m.Score(t.Context(), request) {
		must(t, err)
		if score.Scored {
			got = append(got, score.LogProb)
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%d scores, want %d", len(got), len(want))
	}
	judgeScores(t, got, want, b)
}

// checkGreedy continues each prompt for up to the given number of steps, one
// prompt after another or all at once.
func checkGreedy(t *testing.T, m *gpt.Model, all []continuation, steps int, together bool, b bounds) {
	t.Helper()
	logProbs := make([][]float32, len(all))
	var wg sync.WaitGroup
	for i, want := range all {
		wg.Go(func() {
			var err error
			if logProbs[i], err = follow(t, m, want, min(steps, len(want.Tokens)), b.worst); err != nil {
				t.Errorf("prompt %d, of %d tokens: %v", i, len(want.Prompt), err)
			}
		})
		if !together {
			wg.Wait()
		}
	}
	wg.Wait()

	var errors tally
	ties := 0
	for i, want := range all {
		for step, got := range logProbs[i] {
			if math.IsInf(float64(got), 1) {
				ties++
				continue
			}
			errors.add(got, want.LogProbs[step], "prompt %d, step %d", i, step)
		}
	}
	errors.judge(t, b, fmt.Sprintf("%d near-ties fell the other way", ties))
}

// follow returns the log-probability of each greedy token. Where a near-tie
// falls the other way it gives +Inf, and starts again from transformers' choice.
func follow(t *testing.T, m *gpt.Model, want continuation, steps int, nearTie float64) ([]float32, error) {
	var got []float32
	for len(got) < steps {
		request := gpt.Request{Prompt: want.Text, MaxTokens: steps - len(got), IgnoreEndOfText: true}
		if want.Text == "" || len(got) > 0 {
			request.Prompt, request.Tokens = "", slices.Concat(want.Prompt, want.Tokens[:len(got)])
		}
		for chunk, err := range m.Generate(t.Context(), request) {
			step := len(got)
			if err != nil {
				return got, err
			}
			if chunk.Token == want.Tokens[step] {
				got = append(got, chunk.LogProb)
				continue
			}
			if want.Gaps[step] >= nearTie {
				return got, fmt.Errorf("step %d gave token %d, but %d leads by %g", step, chunk.Token, want.Tokens[step], want.Gaps[step])
			}
			got = append(got, float32(math.Inf(1)))
			break
		}
	}
	return got, nil
}

// checkEmbeddings holds every element to the bound for f32.
func checkEmbeddings(t *testing.T, m *gpt.Model, a *answers) {
	t.Helper()
	var errors tally
	for i, text := range a.Embeddings {
		for pooling, want := range map[gpt.Pooling][]float64{gpt.PoolMean: text.Mean, gpt.PoolLast: text.Last} {
			got, err := m.Embed(t.Context(), gpt.EmbedRequest{Tokens: text.Tokens, Pooling: pooling})
			must(t, err)
			if len(got) != len(want) {
				t.Fatalf("%d elements, want %d", len(got), len(want))
			}
			for j := range want {
				errors.add(got[j], want[j], "text %d, pooling %d, element %d", i, pooling, j)
			}
		}
	}
	t.Logf("%d elements, worst error %.2g", errors.count, errors.worst)
	if errors.count == 0 || !(errors.worst <= 1e-4) {
		t.Errorf("want all within 0.0001; the worst is %s", errors.where)
	}
}
