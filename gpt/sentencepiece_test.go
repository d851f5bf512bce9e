package gpt_test

import (
	"os"
	"slices"
	"testing"

	"github.com/gptpipe/gptpipe/gpt"
)

// The ids of testdata/sentencepiece.json, which has Llama 2's steps.
const (
	spSpace, spB = 0, 2
	spSpaceA     = 3
	spSpaceB     = 4
	spC3, spA9   = 5, 6 // the bytes of é
	spStart      = fableEnd
)

// openSentencePiece returns the story's weights with that tokenizer.
func openSentencePiece(t *testing.T) *gpt.Model {
	t.Helper()
	files := fableFiles(t)
	var err error
	files["tokenizer.json"].Data, err = os.ReadFile("testdata/sentencepiece.json")
	check(t, err)
	return openFiles(t, files)
}

func TestDecodeStripsTheSpaceThatEncodeAdds(t *testing.T) {
	m := openSentencePiece(t)
	for text, want := range map[string][]int32{"a b": {spSpaceA, spSpaceB}, " a": {spSpace, spSpaceA}, "é": {spSpace, spC3, spA9}} {
		if got, err := m.Encode(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("Encode(%q) = %v, %v; want %v", text, got, err, want)
		}
		if got, err := m.Decode(want); err != nil || got != text {
			t.Errorf("Decode(%v) = %q, %v; want %q", want, got, err, text)
		}
	}
	if got := m.TokenText(spSpaceA); got != " a" {
		t.Errorf("TokenText gives %q", got)
	}
}

func TestAContinuationKeepsItsLeadingSpace(t *testing.T) {
	m := openSentencePiece(t)
	for _, test := range []struct {
		request gpt.Request
		want    string
	}{
		{gpt.Request{Prompt: "b"}, " a a"},
		{gpt.Request{Tokens: []int32{spB}}, " a a"},
		{gpt.Request{}, "a a"},
		{gpt.Request{Prompt: "b", Stop: []string{" a"}}, ""},
		{gpt.Request{Stop: []string{" a"}}, "a"},
	} {
		test.request.MaxTokens, test.request.Sampling.Bias = 2, map[int32]float64{spSpaceA: 100}
		if got := complete(t, m, test.request).Text; got != test.want {
			t.Errorf("%+v gave %q, want %q", test.request, got, test.want)
		}
	}
}

func TestFallbackBytesAreHeldUntilTheirCharacterIsWhole(t *testing.T) {
	// The penalty makes each of the two bytes come once.
	sampling := gpt.Sampling{Bias: map[int32]float64{spC3: 100, spA9: 60}, PresencePenalty: 80}
	chunks, err := drain(t, openSentencePiece(t).Generate(t.Context(), gpt.Request{Prompt: "b", MaxTokens: 2, Sampling: sampling}))
	if err != nil || len(chunks) != 2 || chunks[0].Text != "" || chunks[1].Text != "é" {
		t.Errorf("got %+v, %v", chunks, err)
	}
}

func TestTheStartTokenComesOnce(t *testing.T) {
	m, want := openSentencePiece(t), []int32{spStart, spSpaceA}
	wantVector, err := m.Embed(t.Context(), gpt.EmbedRequest{Tokens: want})
	check(t, err)
	for _, text := range []string{"a", "<s>a"} {
		if got := complete(t, m, gpt.Request{Prompt: text, Special: true, MaxTokens: 1}).Prompt; !slices.Equal(got, want) {
			t.Errorf("%q became %v, want %v", text, got, want)
		}
		if got, err := m.Embed(t.Context(), gpt.EmbedRequest{Text: text, Special: true}); err != nil || !slices.Equal(got, wantVector) {
			t.Errorf("the embedding of %q is not that of %v: %v", text, want, err)
		}
	}
}

func TestScoringAddsOneSpaceAndOneStartToken(t *testing.T) {
	m := openSentencePiece(t)
	whole, err := drain(t, m.Score(t.Context(), gpt.ScoreRequest{Tokens: []int32{spStart, spSpaceA, spSpaceB}}))
	check(t, err)
	for _, test := range []struct {
		request gpt.ScoreRequest
		offsets []int // one for each of the last tokens of whole
	}{
		{gpt.ScoreRequest{Text: "a b"}, []int{0, 1}},
		{gpt.ScoreRequest{Text: "a b", StartToken: true}, []int{0, 1}},
		{gpt.ScoreRequest{Text: "<s>a b", Special: true}, []int{0, 3, 4}},
		{gpt.ScoreRequest{Tokens: []int32{spSpaceA, spSpaceB}, StartToken: true}, []int{0, 1}},
		{gpt.ScoreRequest{ContextTokens: []int32{spStart}, Text: "a b"}, []int{0, 1}},
		{gpt.ScoreRequest{Context: "a", Text: " b"}, []int{0}},
		{gpt.ScoreRequest{Context: "<s>a", Text: " b", Special: true}, []int{0}},
	} {
		got, err := drain(t, m.Score(t.Context(), test.request))
		if err != nil || len(got) != len(test.offsets) {
			t.Fatalf("%+v gave %+v, %v", test.request, got, err)
		}
		for i, want := range whole[len(whole)-len(got):] {
			if difference := got[i].LogProb - want.LogProb; got[i].Token != want.Token || got[i].Offset != test.offsets[i] || max(difference, -difference) > 1e-4 {
				t.Errorf("%+v: token %d is %+v, want %+v at offset %d", test.request, i, got[i], want, test.offsets[i])
			}
		}
	}
}
