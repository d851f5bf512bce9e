package gpt_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/gpt"
)

func compareScores(t *testing.T, got []gpt.TokenScore, want []expectedScore, firstIsScored bool) {
	t.Helper()
	if !firstIsScored {
		if got[0].Scored || got[0].LogProb != 0 {
			t.Errorf("the first token is %+v", got[0])
		}
		got = got[1:]
	}
	if len(got) != len(want) {
		t.Fatalf("got %d scores, want %d", len(got), len(want))
	}
	for i, g := range got {
		// Far down the order, tokens are too close for their ranks to be certain.
		w := want[i]
		rankIsRight := g.Rank == w.Rank || min(g.Rank, w.Rank) > 20 && near(float64(g.Rank), float64(w.Rank), 2)
		if !g.Scored || !near(g.LogProb, w.LogProb, 0.002) || !near(g.Entropy, w.Entropy, 0.002) || !rankIsRight {
			t.Fatalf("score %d is %+v, want %+v", i, g, w)
		}
	}
}

func TestWindowsGiveTransformersScores(t *testing.T) {
	m, want := openFable(t, gpt.Options{MaxWaiting: 1}), transformersAnswers(t)
	for _, windows := range want.Windows {
		t.Run(fmt.Sprint("stride ", windows.Stride), func(t *testing.T) {
			request := gpt.ScoreRequest{Text: want.Text, Stride: windows.Stride, StartToken: windows.StartToken}
			got, err := drain(t, m.Score(t.Context(), request))
			check(t, err)
			compareScores(t, got, windows.Scores, windows.StartToken)
			offset := 0
			for i, token := range got {
				if token.Token != want.TextTokens[i] || token.Offset != offset || !strings.HasPrefix(want.Text[offset:], token.Text) {
					t.Fatalf("token %d is %+v, want id %d at %d", i, token, want.TextTokens[i], offset)
				}
				offset += len(token.Text)
			}

			var sum float64
			for _, score := range windows.Scores {
				sum -= float64(score.LogProb)
			}
			perplexity, err := gpt.Perplexity(m.Score(t.Context(), request))
			check(t, err)
			if expected := math.Exp(sum / float64(len(windows.Scores))); !near(perplexity/expected, 1, 1e-4) {
				t.Errorf("the perplexity is %g, want %g", perplexity, expected)
			}
		})
	}
}

// Windows start at multiples of the stride wherever the text ends, and wherever
// a context gives way to it, so each part of a text has the scores of the whole.
func TestEveryPartOfATextScoresAsInTheWhole(t *testing.T) {
	m, want := openFable(t, gpt.Options{}), transformersAnswers(t)
	ids, scores := want.TextTokens, want.Windows[0].Scores
	for _, cut := range []int{1, 2, 63, 64, 65, 95, 96, 97, len(ids) - 1, len(ids)} {
		first, err := drain(t, m.Score(t.Context(), gpt.ScoreRequest{Tokens: ids[:cut]}))
		check(t, err)
		compareScores(t, first, scores[:cut-1], false)
		tail, err := drain(t, m.Score(t.Context(), gpt.ScoreRequest{ContextTokens: ids[:cut], Tokens: ids[cut:]}))
		check(t, err)
		compareScores(t, tail, scores[cut-1:], true)
	}
}

func TestContextAsText(t *testing.T) {
	got, err := drain(t, openFable(t, gpt.Options{}).Score(t.Context(), gpt.ScoreRequest{Context: opening, Text: " a fox"}))
	check(t, err)
	compareScores(t, got, transformersAnswers(t).StoryScores[3:5], true)
	if got[0].Offset != 0 || got[1].Offset != 2 {
		t.Errorf("offsets do not count from the text's start: %+v", got)
	}
}

func TestTopMayBeTheWholeVocabulary(t *testing.T) {
	request := gpt.ScoreRequest{Text: transformersAnswers(t).Text, Top: fableEnd + 1}
	got, err := drain(t, openFable(t, gpt.Options{}).Score(t.Context(), request))
	check(t, err)
	for _, token := range got[1:] {
		var mass float64
		for _, candidate := range token.Top {
			mass += math.Exp(float64(candidate.LogProb))
		}
		if !near(mass, 1, 1e-4) || !slices.Contains(token.Top, gpt.Candidate{ID: token.Token, LogProb: token.LogProb}) {
			t.Fatalf("the list at offset %d has mass %g, or lacks the token", token.Offset, mass)
		}
	}
}

func TestNothingToScoreHasNoPerplexity(t *testing.T) {
	m := openFable(t, gpt.Options{})
	for _, request := range []gpt.ScoreRequest{{}, {StartToken: true}, {Text: "a"}, {Context: opening}} {
		if got, err := gpt.Perplexity(m.Score(t.Context(), request)); err != nil || !math.IsNaN(got) {
			t.Errorf("%+v gave %g, %v", request, got, err)
		}
	}
}

func TestBadScoreRequestsYieldOnlyTheError(t *testing.T) {
	m := openFable(t, gpt.Options{})
	for word, request := range map[string]gpt.ScoreRequest{
		"stride is 64": {Text: "a", Stride: fableContext},
		"stride is -1": {Text: "a", Stride: -1},
		"Top":          {Text: "a", Top: -1},
		"Top is 9999":  {Top: 9999},
		"index 200":    {Tokens: append(make([]int32, 200), 999)},
		"both":         {Text: "a", Context: "b", ContextTokens: []int32{1}},
	} {
		got, err := drain(t, m.Score(t.Context(), request))
		if wantError(t, err, gpt.ErrInvalid, word); len(got) > 0 {
			t.Errorf("%d scores came before %v", len(got), err)
		}
	}
}

func TestScoringStopsWithItsConsumer(t *testing.T) {
	m := openFable(t, gpt.Options{})
	request := gpt.ScoreRequest{Text: strings.Repeat(opening, 10_000)}
	for token, err := range m.Score(t.Context(), request) {
		if check(t, err); token.Offset > 500 {
			break
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	for _, last = range m.Score(ctx, request) {
		cancel()
	}
	wantError(t, last, context.Canceled)
	if computed := m.Stats().PromptTokens; computed > 20*fableContext {
		t.Errorf("%d tokens were computed for consumers that left early", computed)
	}
}
