package server

import (
	"encoding/json"
	"slices"

	"github.com/gptpipe/gptpipe/gpt"
)

func (s *Server) completions(c *call) error {
	o, err := c.readBody()
	if err != nil {
		return err
	}
	j := c.model.readCompletion(o)
	if err := o.err(); err != nil {
		return err
	}
	choice := func(p piece) any {
		choice := textChoice{Index: p.choice, Text: validText(p.text), Finish: orNull(p.finish)}
		if j.logProbs {
			choice.LogProbs = c.model.textLogProbs(p.tokens)
		}
		return choice
	}
	return s.answer(c, j, dialect{
		idPrefix: "cmpl-", object: "text_completion", chunkObject: "text_completion",
		whole: choice, chunks: func(p piece) []any { return []any{choice(p)} },
	})
}

// readCompletion reads special tokens in a prompt, as OpenAI does and as /tokenize
// counts them: here the client writes all of the model's input.
func (m *servedModel) readCompletion(o *object) *job {
	const special, defaultMaxTokens = true, 16
	j := m.readJob(o, m.readPrompts(o.get("prompt"), special))
	j.request.Special = special
	j.request.MaxTokens = m.readMaxTokens(o.get("max_tokens"), defaultMaxTokens, 0, j.prompts)
	j.request.Top = o.get("logprobs").integer(0, 0, maxTop)
	j.promptOnly, j.echo, j.logProbs = j.request.MaxTokens == 0, o.get("echo").boolean(), o.get("logprobs").present()
	return j
}

type textChoice struct {
	Index    int           `json:"index"`
	Text     string        `json:"text"`
	LogProbs *textLogProbs `json:"logprobs"`
	Finish   *gpt.Finish   `json:"finish_reason"`
}

// textLogProbs has an entry in each list for each token.
type textLogProbs struct {
	Tokens   []string        `json:"tokens"`
	LogProbs []*float32      `json:"token_logprobs"`
	Top      []*alternatives `json:"top_logprobs"`
	Offsets  []int           `json:"text_offset"`
}

func (m *servedModel) textLogProbs(tokens []scoredToken) *textLogProbs {
	n := len(tokens)
	l := &textLogProbs{make([]string, n), make([]*float32, n), make([]*alternatives, n), make([]int, n)}
	for i, token := range tokens {
		l.Tokens[i], l.Offsets[i] = m.tokenName(token.id), token.offset
		if token.scored {
			l.LogProbs[i], l.Top[i] = new(finite(token.logProb)), &alternatives{m, &tokens[i]}
		}
	}
	return l
}

// alternatives is a JSON object of the likeliest tokens, in order, and the token
// itself if it is not among them. A map for each would take many times the memory.
type alternatives struct {
	model *servedModel
	token *scoredToken
}

func (a *alternatives) MarshalJSON() ([]byte, error) {
	top := a.token.top
	if !slices.ContainsFunc(top, func(c gpt.Candidate) bool { return c.ID == a.token.id }) {
		top = append(slices.Clip(top), gpt.Candidate{ID: a.token.id, LogProb: a.token.logProb})
	}
	object := []byte{'{'}
	for _, candidate := range top {
		entry, err := json.Marshal(map[string]float32{a.model.tokenName(candidate.ID): finite(candidate.LogProb)})
		if err != nil {
			return nil, err
		}
		object = append(append(object, entry[1:len(entry)-1]...), ',')
	}
	object[len(object)-1] = '}'
	return object, nil
}
