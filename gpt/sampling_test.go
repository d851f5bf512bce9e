package gpt_test

import (
	"maps"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/gptpipe/gptpipe/gpt"
)

// drawn returns the distinct first tokens of many samples.
func drawn(t *testing.T, m *gpt.Model, sampling gpt.Sampling) []int32 {
	t.Helper()
	sampling.Seed = new(uint64(1))
	chunks, err := drain(t, m.Generate(t.Context(), gpt.Request{Tokens: []int32{1}, MaxTokens: 1, Samples: 200, Sampling: sampling}))
	check(t, err)
	seen := map[int32]bool{}
	for _, chunk := range chunks {
		if seen[chunk.Token] = true; !(chunk.LogProb <= 0) {
			t.Errorf("token %d has log-probability %g", chunk.Token, chunk.LogProb)
		}
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestFiltersKeepTheRightTokens(t *testing.T) {
	m := openRandom(t, gpt.Options{})
	// A bias turns the model's distribution into about ½ ¼ ⅛ ⅛ on ids 0 to 3. The
	// first two get a hair more, since the bias is rounded.
	wanted, bias := []float64{0.5005, 0.25, 0.125, 0.1245}, map[int32]float64{}
	for _, candidate := range complete(t, m, gpt.Request{Tokens: []int32{1}, MaxTokens: 1, Top: 1000}).Top[0] {
		if candidate.ID < 4 {
			bias[candidate.ID] = math.Log(wanted[candidate.ID]) - float64(candidate.LogProb)
		}
	}
	for _, test := range []struct {
		name     string
		sampling gpt.Sampling
		kept     int
	}{
		{"no filter", gpt.Sampling{Temperature: 1}, 4},
		{"top-p 0.75", gpt.Sampling{Temperature: 1, TopP: 0.75}, 2},
		{"top-p 0.6", gpt.Sampling{Temperature: 1, TopP: 0.6}, 2},
		{"top-p 1e-9", gpt.Sampling{Temperature: 1, TopP: 1e-9}, 1},
		{"top-p 0.9999999", gpt.Sampling{Temperature: 1, TopP: 0.9999999}, 4},
		{"top-k 3", gpt.Sampling{Temperature: 1, TopK: 3}, 3},
		{"top-k 950", gpt.Sampling{Temperature: 1, TopK: 950}, 4},
		{"top-k above the vocabulary", gpt.Sampling{Temperature: 1, TopK: math.MaxInt}, 4},
		{"min-p 0.4", gpt.Sampling{Temperature: 1, MinP: 0.4}, 2},
		{"temperature 1e-45", gpt.Sampling{Temperature: 1e-45}, 1},
		{"temperature before top-p", gpt.Sampling{Temperature: 0.5, TopP: 0.7}, 1},
		{"top-k before top-p", gpt.Sampling{Temperature: 1, TopK: 2, TopP: 0.6}, 1},
		{"top-p before min-p", gpt.Sampling{Temperature: 1, TopP: 0.6, MinP: 0.4}, 2},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.sampling.Bias, test.sampling.Allowed = bias, []int32{0, 1, 2, 3}
			if got := drawn(t, m, test.sampling); !slices.Equal(got, test.sampling.Allowed[:test.kept]) {
				t.Errorf("drew %v, want the first %d ids", got, test.kept)
			}
		})
	}
}

func TestAReportedSeedRepeatsItsSampleAmongOtherCalls(t *testing.T) {
	m := openFable(t, gpt.Options{MaxRunning: 4})
	request := gpt.Request{Prompt: opening, MaxTokens: 12, Stop: []string{"e"}, Samples: 9, Sampling: gpt.Sampling{Temperature: 3, Seed: new(uint64(7))}}
	samples, err := gpt.Collect(m.Generate(t.Context(), request))
	check(t, err)
	texts := map[string]bool{}
	var group sync.WaitGroup
	for i, sample := range samples {
		texts[sample.Text] = true
		alone := request
		alone.Samples, alone.Sampling.Seed = 1, &sample.Seed
		group.Go(func() {
			got, err := gpt.Collect(m.Generate(t.Context(), alone))
			if err != nil || sample.Seed != 7+uint64(i) || !slices.Equal(got[0].Tokens, sample.Tokens) || got[0].Text != sample.Text {
				t.Errorf("sample %d was %+v, and alone is %+v, %v", i, sample, got, err)
			}
		})
	}
	group.Wait()
	if len(samples) != 9 || len(texts) < 4 {
		t.Errorf("%d samples have %d different texts", len(samples), len(texts))
	}
}
