package gpt_test

import (
	"slices"
	"testing"

	"github.com/gptpipe/gptpipe/gpt"
)

func TestEmbeddingsAreTransformers(t *testing.T) {
	m, want := openFable(t, gpt.Options{}), transformersAnswers(t)
	for name, test := range map[string]struct {
		request gpt.EmbedRequest
		want    []float32
	}{
		"mean by default": {gpt.EmbedRequest{Text: want.Story}, want.Mean},
		"last, from ids":  {gpt.EmbedRequest{Tokens: want.StoryTokens, Pooling: gpt.PoolLast}, want.Last},
	} {
		got, err := m.Embed(t.Context(), test.request)
		check(t, err)
		if !slices.EqualFunc(got, test.want, func(a, b float32) bool { return near(a, b, 1e-4) }) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestEmbedRefuses(t *testing.T) {
	m := openFable(t, gpt.Options{})
	_, err := m.Embed(t.Context(), gpt.EmbedRequest{Text: transformersAnswers(t).Text})
	wantError(t, err, gpt.ErrTooLong, "126", "64")
	_, err = m.Embed(t.Context(), gpt.EmbedRequest{Text: "a", Pooling: 9})
	wantError(t, err, gpt.ErrInvalid, "Pooling")
}
