package gpt_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/gpt"
	"github.com/gptpipe/gptpipe/internal/testing/testenv"
)

func TestAContextEndsTokenizingInsideAWord(t *testing.T) {
	m, word := openFable(t, gpt.Options{}), strings.Repeat("a", 1<<20)
	score := func(request gpt.ScoreRequest) func(context.Context) error {
		return func(ctx context.Context) error {
			_, err := gpt.Perplexity(m.Score(ctx, request))
			return err
		}
	}
	for name, call := range map[string]func(context.Context) error{
		"EncodeContext": func(ctx context.Context) error {
			_, err := m.EncodeContext(ctx, word, false)
			return err
		},
		"a text to score": score(gpt.ScoreRequest{Text: word}),
		"its context":     score(gpt.ScoreRequest{Context: word}),
	} {
		if err := call(testenv.NewCountdown(t.Context(), 100)); !errors.Is(err, context.Canceled) || errors.Is(err, gpt.ErrInvalid) {
			t.Errorf("%s ended with %v", name, err)
		}
	}
	if stats := m.Stats(); stats.PromptTokens > 0 {
		t.Errorf("%d tokens came out of the word", stats.PromptTokens)
	}
}
