package gpt_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gptpipe/gptpipe/gpt"
)

func TestGreedyTextIsTransformers(t *testing.T) {
	want := transformersAnswers(t)
	got := complete(t, openFable(t, gpt.Options{}), gpt.Request{Prompt: opening, ScorePrompt: true, Top: 2})

	if opening+got.Text != want.Story || got.Finish != gpt.FinishStop {
		t.Errorf("got %q, finished by %q", got.Text, got.Finish)
	}
	if all := slices.Concat(got.Prompt, got.Tokens); !slices.Equal(all, append(want.StoryTokens, fableEnd)) {
		t.Fatalf("got tokens %v, want %v and end-of-text", all, want.StoryTokens)
	}
	compareScores(t, got.PromptScores, want.StoryScores[:len(got.Prompt)-1], false)
	for i, logProb := range got.LogProbs {
		if expected := want.StoryScores[len(got.Prompt)-1+i].LogProb; !near(logProb, expected, 1e-4) {
			t.Errorf("token %d has log-probability %g, want %g", i, logProb, expected)
		}
		if top := got.Top[i]; len(top) != 2 || top[0] != (gpt.Candidate{ID: got.Tokens[i], LogProb: logProb}) {
			t.Errorf("token %d has the top list %v", i, top)
		}
	}
}

func TestStreamedText(t *testing.T) {
	m := openFable(t, gpt.Options{})
	story := strings.TrimPrefix(transformersAnswers(t).Story, opening)
	before := func(marker string) string { return strings.Split(story, marker)[0] }
	for _, test := range []struct {
		name    string
		request gpt.Request
		text    string
		finish  gpt.Finish
	}{
		{"characters split over tokens", gpt.Request{}, story, gpt.FinishStop},
		{"a stop across tokens", gpt.Request{Stop: []string{"een tre"}}, " a fox slept under a gr", gpt.FinishStop},
		{"a stop whose start ends the output", gpt.Request{Stop: []string{"END"}, MaxTokens: 37}, before("END") + "EN", gpt.FinishLength},
		{"a stop whose start meets end-of-text", gpt.Request{Stop: []string{"END."}}, story, gpt.FinishStop},
		{"a stop on the last token", gpt.Request{Stop: []string{"END"}, MaxTokens: 38}, before("END"), gpt.FinishStop},
		{"a stop that comes to nothing", gpt.Request{Stop: []string{"green bush"}}, story, gpt.FinishStop},
		{"the stop that starts first", gpt.Request{Stop: []string{"ox", "fox"}}, " a ", gpt.FinishStop},
		{"a stop of split characters", gpt.Request{Stop: []string{"好 🌳"}}, before("好"), gpt.FinishStop},
		{"a stop in the prompt", gpt.Request{Stop: []string{"upon", "time a"}}, story, gpt.FinishStop},
		{"a stop at the very start", gpt.Request{Stop: []string{" a"}}, "", gpt.FinishStop},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.request.Prompt = opening
			chunks, err := drain(t, m.Generate(t.Context(), test.request))
			check(t, err)
			var text string
			for i, chunk := range chunks {
				if text += chunk.Text; !utf8.ValidString(chunk.Text) || (chunk.Finish != "") != (i == len(chunks)-1) {
					t.Errorf("chunk %d is %+v", i, chunk)
				}
			}
			if last := chunks[len(chunks)-1]; text != test.text || last.Finish != test.finish || last.Generated != len(chunks) {
				t.Errorf("got %q, ending in %+v; want %q, finished by %q", text, last, test.text, test.finish)
			}
		})
	}
}

func TestOutputCutInsideACharacterKeepsItsBytes(t *testing.T) {
	m := openFable(t, gpt.Options{})
	got := complete(t, m, gpt.Request{Prompt: opening, MaxTokens: 18})
	decoded, err := m.Decode(got.Tokens)
	check(t, err)
	if got.Text != decoded || !strings.HasSuffix(got.Text, "sang: "+"你"[:2]) {
		t.Errorf("streamed %q, and decoded %q", got.Text, decoded)
	}
}

func TestEndOfText(t *testing.T) {
	m, story := openFable(t, gpt.Options{}), transformersAnswers(t).Story
	if got := complete(t, m, gpt.Request{}); got.Text != story || !slices.Equal(got.Prompt, []int32{fableEnd}) {
		t.Errorf("an empty prompt became %v and gave %q", got.Prompt, got.Text)
	}
	got := complete(t, m, gpt.Request{Prompt: story, IgnoreEndOfText: true})
	if !strings.HasPrefix(got.Text, "<|endoftext|>") || got.Finish != gpt.FinishLength {
		t.Errorf("ignoring end-of-text gave %q, finished by %q", got.Text, got.Finish)
	}
	for _, special := range []bool{false, true} {
		got := complete(t, m, gpt.Request{Prompt: "a<|endoftext|>", Special: special, MaxTokens: 1})
		if slices.Contains(got.Prompt, fableEnd) != special {
			t.Errorf("with Special %v the prompt is %v", special, got.Prompt)
		}
	}
}

func TestPromptsAtTheEndOfTheContext(t *testing.T) {
	m := openRandom(t, gpt.Options{QueueDepth: 8})
	for length, want := range map[int]int{1020: 5, 1023: 2, 1024: 1} {
		got := complete(t, m, gpt.Request{Tokens: make([]int32, length), MaxTokens: 50})
		if len(got.Tokens) != want || got.Finish != gpt.FinishLength {
			t.Errorf("a prompt of %d gave %d tokens, finished by %q; want %d", length, len(got.Tokens), got.Finish, want)
		}
	}
	_, err := gpt.Collect(m.Generate(t.Context(), gpt.Request{Tokens: make([]int32, 1025)}))
	wantError(t, err, gpt.ErrTooLong, "1025", "1024")
}

func TestBadRequestsFailAlone(t *testing.T) {
	m := openFable(t, gpt.Options{})
	for name, test := range map[string]struct {
		request  gpt.Request
		sentinel error
		word     string
	}{
		"an id too large":    {gpt.Request{Tokens: []int32{1, 317}}, gpt.ErrInvalid, "317"},
		"a negative id":      {gpt.Request{Tokens: []int32{-4}}, gpt.ErrInvalid, "-4"},
		"text and ids":       {gpt.Request{Prompt: "a", Tokens: []int32{1}}, gpt.ErrInvalid, "both"},
		"a long text":        {gpt.Request{Prompt: strings.Repeat("?", 65)}, gpt.ErrTooLong, "65 tokens"},
		"a huge text":        {gpt.Request{Prompt: strings.Repeat("?", 1<<20)}, gpt.ErrTooLong, "1048576 bytes"},
		"an empty stop":      {gpt.Request{Stop: []string{""}}, gpt.ErrInvalid, "empty"},
		"too many stops":     {gpt.Request{Stop: slices.Repeat([]string{"a"}, 65)}, gpt.ErrInvalid, "64"},
		"a long stop":        {gpt.Request{Stop: []string{strings.Repeat("a", 1025)}}, gpt.ErrInvalid, "1024"},
		"negative samples":   {gpt.Request{Samples: -1}, gpt.ErrInvalid, "Samples"},
		"negative MaxTokens": {gpt.Request{MaxTokens: -1}, gpt.ErrInvalid, "MaxTokens"},
		"a bad temperature":  {gpt.Request{Sampling: gpt.Sampling{Temperature: -1}}, gpt.ErrInvalid, "Temperature"},
	} {
		t.Run(name, func(t *testing.T) {
			chunks, err := drain(t, m.Generate(t.Context(), test.request))
			wantError(t, err, test.sentinel, test.word)
			if got := complete(t, m, gpt.Request{Prompt: opening, MaxTokens: 2}); len(chunks) > 0 || got.Text != " a fox" {
				t.Errorf("it gave %v, and the next request %q", chunks, got.Text)
			}
		})
	}
}

// Tokens that were computed past a stop string must not be found as a prefix
// with the wrong keys and values, nor change what comes next.
func TestWorkPastAStopLeavesNoTrace(t *testing.T) {
	m, story := openFable(t, gpt.Options{QueueDepth: 8}), transformersAnswers(t).Story
	complete(t, m, gpt.Request{Prompt: opening, Stop: []string{"woke"}})
	request := gpt.Request{Prompt: strings.Split(story, " woke")[0] + " slept under a green tree", MaxTokens: 5}
	got, want := complete(t, m, request), complete(t, openFable(t, gpt.Options{QueueDepth: 1}), request)
	if !slices.EqualFunc(got.LogProbs, want.LogProbs, func(a, b float32) bool { return near(a, b, 1e-4) }) {
		t.Errorf("got %v, and on a fresh model %v", got.LogProbs, want.LogProbs)
	}
}

func TestTheIteratorIsLazyAndRepeats(t *testing.T) {
	m := openFable(t, gpt.Options{})
	chunks := m.Generate(t.Context(), gpt.Request{Prompt: opening})
	if stats := m.Stats(); stats.PromptTokens != 0 || stats.Waiting != 0 {
		t.Errorf("work began before the loop: %+v", stats)
	}
	for range 3 {
		for chunk, err := range chunks {
			if check(t, err); chunk.Text != " a" {
				t.Errorf("the first chunk is %q", chunk.Text)
			}
			break
		}
	}
}

func TestCancellingEndsWithOneError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var errs []error
	for _, err := range openFable(t, gpt.Options{}).Generate(ctx, gpt.Request{Prompt: opening}) {
		cancel()
		errs = append(errs, err)
	}
	if len(errs) != 2 {
		t.Fatalf("got %v, want a chunk and an error", errs)
	}
	wantError(t, errs[1], context.Canceled)
}

// endless asks for more than any test waits for.
func endless() gpt.Request { return gpt.Request{Tokens: []int32{1}, Samples: 1 << 30} }

func TestBreakFreesTheSlot(t *testing.T) {
	m := openRandom(t, gpt.Options{MaxRunning: 1})
	for _, err := range m.Generate(t.Context(), endless()) {
		check(t, err)
		break
	}
	complete(t, m, gpt.Request{Tokens: []int32{2}, MaxTokens: 1})
}

func TestCloseFailsCallsWithoutWaitingForThem(t *testing.T) {
	m := openRandom(t, gpt.Options{})
	var last error
	for _, last = range m.Generate(t.Context(), endless()) {
		check(t, m.Close())
	}
	wantError(t, last, gpt.ErrClosed)
	_, err := gpt.Collect(m.Generate(t.Context(), endless()))
	wantError(t, err, gpt.ErrClosed)
	_, err = gpt.Perplexity(m.Score(t.Context(), gpt.ScoreRequest{Tokens: []int32{1}}))
	wantError(t, err, gpt.ErrClosed)
	_, err = m.Embed(t.Context(), gpt.EmbedRequest{Tokens: []int32{1}})
	wantError(t, err, gpt.ErrClosed)
}
