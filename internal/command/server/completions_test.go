//go:build !race

package server

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"

	"github.com/gptpipe/gptpipe/gpt"
)

func summary(c *openai.Completion) (text string) {
	for _, choice := range c.Choices {
		text += fmt.Sprintf("%d:%s:%s ", choice.Index, choice.Text, choice.FinishReason)
	}
	return text + fmt.Sprintf("%d+%d=%d", c.Usage.PromptTokens, c.Usage.CompletionTokens, c.Usage.TotalTokens)
}

func TestCompletionsTellTransformersStory(t *testing.T) {
	f, a := start(t, openFable(t), Options{}), transformersAnswers(t)
	for _, c := range []struct {
		fields fields
		want   string
	}{
		{fields{"max_tokens": 60}, "0:" + a.rest() + ":stop 4+39=43"},
		{fields{"max_tokens": nil}, "0: a fox slept under a green tree. A crow flew by and sang: :length 4+16=20"},
		{fields{"max_tokens": 17}, "0: a fox slept under a green tree. A crow flew by and sang: \uFFFD:length 4+17=21"},
		{fields{"max_tokens": 18}, "0: a fox slept under a green tree. A crow flew by and sang: \uFFFD:length 4+18=22"},
		{fields{"max_tokens": 0}, "0::length 4+0=4"},
		{fields{"max_tokens": 0, "echo": true, "n": 2}, "0:" + opening + ":length 1:" + opening + ":length 4+0=4"},
		{fields{"max_tokens": 2, "echo": true, "prompt": a.StoryTokens[:4]}, "0:" + opening + " a fox:length 4+2=6"},
		{fields{"stop": "een tre"}, "0: a fox slept under a gr:stop 4+7=11"},
		{fields{"stop": []string{"", "1", "2", "3", "4", " slept"}}, "0: a fox:stop 4+3=7"},
		{fields{"stop": []string{}, "max_tokens": 1, "unknown": fields{"a": 1}, "tools": []int{}, "suffix": ""}, "0: a:length 4+1=5"},
		{fields{"prompt": []string{"Once", opening}, "n": 2, "max_tokens": 1}, "0: upon:length 1: upon:length 2: a:length 3: a:length 5+4=9"},
		{fields{"prompt": [][]int64{a.StoryTokens[:5], a.StoryTokens[:1]}, "max_tokens": 1}, "0: fox:length 1: upon:length 6+2=8"},
		{fields{"temperature": 50, "top_p": 0, "max_tokens": 3}, "0: a fox slept:length 4+3=7"},
		{fields{"logit_bias": fields{"0": 100}, "max_tokens": 2}, "0:!!:length 4+2=6"},
		{fields{"logit_bias": fields{"316": 100}, "max_tokens": 2}, "0::stop 4+1=5"},
		{fields{"logit_bias": fields{"316": 100}, "max_tokens": 1, "ignore_eos": true}, "0:<|endoftext|>:length 4+1=5"},
		{fields{"prompt": "<|endoftext|>", "max_tokens": 0}, "0::length 1+0=1"},
	} {
		for way, complete := range f.bothWays() {
			if got := summary(complete(c.fields)); got != c.want {
				t.Errorf("%s, %v:\ngot  %s\nwant %s", way, c.fields, got, c.want)
			}
		}
	}
}

// This is how lm-evaluation-harness scores a text.
func TestEchoScoresThePrompt(t *testing.T) {
	f, a := start(t, openFable(t), Options{}), transformersAnswers(t)
	f.complete(fields{"prompt": a.Story}) // a cached prefix must still get its scores
	for way, complete := range f.bothWays() {
		for _, prompt := range []any{a.Story, [][]int64{a.StoryTokens}} {
			for newTokens := range 2 {
				choice := complete(fields{"prompt": prompt, "echo": true, "logprobs": 1, "max_tokens": newTokens}).Choices[0]
				l := choice.Logprobs
				if want := len(a.StoryTokens) + newTokens; choice.Text != a.Story || len(l.Tokens) != want || len(l.TopLogprobs[0]) > 0 {
					t.Fatalf("%s: got %q with %d tokens, want the story with %d", way, choice.Text, len(l.Tokens), want)
				}
				for i := 1; i < len(l.Tokens); i++ {
					got, want := l.TokenLogprobs[i], a.StoryScores[i-1].LogProb
					if math.Abs(got-want) > 0.002 || len(l.TopLogprobs[i]) != 1 || l.TopLogprobs[i][l.Tokens[i]] != got {
						t.Errorf("%s: token %d, %q, has %g among %v; want %g, as the top", way, i, l.Tokens[i], got, l.TopLogprobs[i], want)
					}
				}
			}
		}
	}
	f.expect("/v1/completions", `{"prompt": "Once", "echo": true, "logprobs": 0, "max_tokens": 0}`, http.StatusOK,
		`"logprobs":{"tokens":["Once"],"token_logprobs":[null],"top_logprobs":[null],"text_offset":[0]}`)
}

func TestOffsetsCountCharactersAndPartsOfThemHaveNames(t *testing.T) {
	f, a := start(t, openFable(t), Options{}), transformersAnswers(t)
	// The story's tokens 19 to 26 are a space, 你好 in six bytes, and a space.
	wantTokens := []string{" ", `bytes:\xe4`, `bytes:\xbd`, `bytes:\xa0`, `bytes:\xe5`, `bytes:\xa5`, `bytes:\xbd`, " "}
	at := int64(strings.Index(a.Story, "你"))
	wantOffsets := []int64{at - 1, at, at, at, at + 1, at + 1, at + 1, at + 2}
	for _, promptSize := range []int{4, 24, 30} {
		l := f.complete(fields{"prompt": a.StoryTokens[:promptSize], "echo": true, "logprobs": maxTop, "max_tokens": 30}).Choices[0].Logprobs
		if !slices.Equal(l.Tokens[19:27], wantTokens) || !slices.Equal(l.TextOffset[19:27], wantOffsets) {
			t.Errorf("got %q at %v, want %q at %v", l.Tokens[19:27], l.TextOffset[19:27], wantTokens, wantOffsets)
		}
		for i, top := range l.TopLogprobs[1:] {
			if len(top) != maxTop {
				t.Errorf("position %d has %d distinct alternatives, want %d", i+1, len(top), maxTop)
			}
		}
	}
}

func TestAnUnlikelyTokenJoinsItsAlternatives(t *testing.T) {
	f := start(t, openFable(t), Options{})
	top := f.complete(fields{"logit_bias": fields{"0": 100}, "logprobs": 1, "max_tokens": 1}).Choices[0].Logprobs.TopLogprobs[0]
	if len(top) != 2 || top[" a"] <= top["!"] {
		t.Errorf("got %v, want the likeliest token and the chosen one", top)
	}
	if got := finite(float32(math.Inf(-1))); got != -9999 {
		t.Errorf("minus infinity is written as %g", got)
	}
}

func TestEachSamplingFieldReachesTheModel(t *testing.T) {
	m := openFable(t)
	f, seen := start(t, m, Options{}), map[string]string{}
	for field, c := range map[string]struct {
		value any
		set   func(*gpt.Sampling)
	}{
		"model":              {"base", func(*gpt.Sampling) {}},
		"temperature":        {nil, func(s *gpt.Sampling) { s.Temperature = 1 }},
		"seed":               {-1, func(s *gpt.Sampling) { s.Seed = new(uint64(math.MaxUint64)) }},
		"top_k":              {3, func(s *gpt.Sampling) { s.TopK = 3 }},
		"top_p":              {0.4, func(s *gpt.Sampling) { s.TopP = 0.4 }},
		"min_p":              {0.4, func(s *gpt.Sampling) { s.MinP = 0.4 }},
		"repetition_penalty": {3, func(s *gpt.Sampling) { s.RepetitionPenalty = 3 }},
		"presence_penalty":   {-2, func(s *gpt.Sampling) { s.PresencePenalty = -2 }},
		"frequency_penalty":  {-2, func(s *gpt.Sampling) { s.FrequencyPenalty = -2 }},
	} {
		request := gpt.Request{Prompt: opening, MaxTokens: 60, Samples: 4, IgnoreEndOfText: true}
		request.Sampling = gpt.Sampling{Temperature: 3, Seed: new(uint64(7))}
		c.set(&request.Sampling)
		want, err := gpt.Collect(m.Generate(t.Context(), request))
		check(t, err)
		sent := fields{"max_tokens": 60, "n": 4, "ignore_eos": true, "temperature": 3, "seed": 7}
		sent[field] = c.value
		got := f.complete(sent)
		for i, choice := range got.Choices {
			if choice.Text != validText(want[i].Text) {
				t.Errorf("%s, sample %d: got %q, want %q", field, i, choice.Text, want[i].Text)
			}
		}
		if other, same := seen[summary(got)]; same {
			t.Errorf("%s and %s give the same text, so the test cannot tell them apart", field, other)
		}
		seen[summary(got)] = field
	}
}

func TestTheContextMayBeFilledExactly(t *testing.T) {
	f := start(t, openFable(t), Options{})
	for _, c := range []struct{ prompt, maxTokens, want any }{{fableContext - 1, 1, 1}, {fableContext, 1, 1}, {fableContext - 2, nil, 3}} {
		got := f.complete(fields{"prompt": make([]int, c.prompt.(int)), "max_tokens": c.maxTokens, "ignore_eos": true})
		if int(got.Usage.CompletionTokens) != c.want || got.Choices[0].FinishReason != "length" {
			t.Errorf("%+v gave %s", c, summary(got))
		}
	}
}

func TestAStreamsFraming(t *testing.T) {
	r := start(t, openFable(t), Options{}).call("/v1/completions", `{"prompt": "", "max_tokens": 2, "ignore_eos": true, "stream": true}`)
	events := strings.Split(r.body, "\n\n")
	if len(events) != 4 || events[2] != "data: [DONE]" || strings.Contains(r.body, "usage") {
		t.Errorf("got %q, want two tokens and the end", events)
	}
	if r.header.Get("Content-Type") != "text/event-stream" || r.header.Get("X-Accel-Buffering") != "no" {
		t.Errorf("the header is %v", r.header)
	}
}

func TestAModelWithoutATokenizerTakesIDs(t *testing.T) {
	f := start(t, openNarrow(t), Options{})
	f.expect("/v1/completions", `{"prompt": [7, 8], "echo": true, "logprobs": 0}`, http.StatusOK, `["token_id:7","token_id:8",`)
	f.expect("/v1/completions", `{"prompt": "text"}`, http.StatusBadRequest, "only token ids")
	f.expect("/v1/completions", `{"prompt": [7], "stop": "x"}`, http.StatusBadRequest, `"param":"stop"`)
	f.expect("/tokenizer_info", "", http.StatusBadRequest, "only token ids")
}
