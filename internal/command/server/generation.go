package server

import (
	"context"
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gptpipe/gptpipe/gpt"
)

// A job is a request for completions, of text or of a chat.
type job struct {
	prompts []prompt
	request gpt.Request // all but the prompt

	promptOnly           bool // max_tokens is 0
	echo, logProbs       bool
	stream, includeUsage bool
}

// A piece is the next part of one choice.
type piece struct {
	choice int // prompt × n + sample
	first  bool
	text   string
	tokens []scoredToken // only if log-probabilities were asked for
	finish gpt.Finish    // on the last piece

	promptTokens, newTokens int // what it adds to the usage
}

type scoredToken struct {
	id      int32
	scored  bool // false for the first of a prompt
	logProb float32
	top     []gpt.Candidate
	offset  int // in characters of the choice's text
}

// finite clamps a log-probability, since JSON has no infinity.
func finite(logProb float32) float32 {
	const lowest = -9999
	if math.IsNaN(float64(logProb)) {
		return lowest
	}
	return max(logProb, lowest)
}

// forEach runs a batch's calls side by side, but no more than the model runs at
// once, so that other requests get their turns among them. An error ends them all.
func (m *servedModel) forEach(ctx context.Context, count int, call func(ctx context.Context, index int) error) error {
	group, batch := errgroup.WithContext(ctx)
	group.SetLimit(m.info.MaxRunning)
	for index := 0; index < count && batch.Err() == nil; index++ {
		group.Go(func() error { return call(batch, index) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// generate runs a job, and calls take on this goroutine with each piece and whether
// another is ready. The model never waits for take, so a client that stops reading
// holds no slot in it.
func (s *Server) generate(c *call, j *job, take func(p piece, more bool) error) error {
	leave, err := s.waiting.enter(c.model)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := context.WithCancel(c.request.Context())
	defer cancel()

	pieces := make(chan piece, 32)
	var modelErr error
	go func() {
		defer close(pieces)
		modelErr = c.model.forEach(ctx, len(j.prompts), func(ctx context.Context, index int) error {
			g := generation{job: j, model: c.model, metrics: s.metrics, start: c.start, index: index}
			return g.run(ctx, func(p piece) {
				leave()
				pieces <- p
			})
		})
	}()
	for p := range pieces {
		c.usage.add(p.promptTokens, p.newTokens)
		if err == nil {
			if err = take(p, len(pieces) > 0); err != nil {
				cancel()
			}
		}
	}
	if err != nil {
		return err
	}
	return modelErr
}

// A generation makes the choices of one of a job's prompts.
type generation struct {
	*job
	model   *servedModel
	metrics *metrics
	start   time.Time
	index   int
}

func (g *generation) run(ctx context.Context, emit func(piece)) error {
	if g.promptOnly {
		return g.echoPrompt(ctx, emit)
	}
	request := g.request
	request.Prompt, request.Tokens = g.prompts[g.index].text, g.prompts[g.index].ids
	request.ScorePrompt = g.echo && g.logProbs
	samples := make([]struct {
		latest     time.Time
		characters characterCount
	}, request.Samples)

	for chunk, err := range g.model.Generate(ctx, request) {
		if err != nil {
			return err
		}
		sample, now := &samples[chunk.Sample], time.Now()
		var p piece
		if sample.latest.IsZero() {
			p = g.opening(chunk.PromptScores, &sample.characters)
			g.metrics.firstToken.Observe(now.Sub(g.start).Seconds())
		} else {
			g.metrics.betweenTokens.Observe(now.Sub(sample.latest).Seconds())
		}
		sample.latest = now

		p.choice, p.finish, p.newTokens = g.index*request.Samples+chunk.Sample, chunk.Finish, 1
		p.text += chunk.Text
		if g.logProbs {
			p.tokens = append(p.tokens, scoredToken{chunk.Token, true, chunk.LogProb, chunk.Top, sample.characters.whole})
			sample.characters.add(g.model.spellings[chunk.Token])
		}
		if chunk.Sample == 0 {
			p.promptTokens = len(chunk.Prompt) // set on its last chunk only
		}
		emit(p)
	}
	return nil
}

// echoPrompt answers a request for no new tokens.
func (g *generation) echoPrompt(ctx context.Context, emit func(piece)) error {
	prompt := g.prompts[g.index]
	var scores []gpt.TokenScore
	if g.echo && g.logProbs {
		request := gpt.ScoreRequest{Text: prompt.text, Tokens: prompt.ids, Special: g.request.Special, Top: g.request.Top}
		for score, err := range g.model.Score(ctx, request) {
			if err != nil {
				return err
			}
			scores = append(scores, score)
		}
	}
	p := g.opening(scores, new(characterCount))
	p.finish, p.promptTokens = gpt.FinishLength, prompt.tokens
	for sample := range g.request.Samples {
		p.choice = g.index*g.request.Samples + sample
		emit(p)
		p.promptTokens = 0
	}
	return nil
}

// opening returns the start of a choice: under echo, the prompt and its scores.
func (g *generation) opening(scores []gpt.TokenScore, characters *characterCount) piece {
	p := piece{first: true}
	if !g.echo {
		return p
	}
	prompt, counted := g.prompts[g.index], 0
	p.text = prompt.text + g.model.spell(prompt.ids)
	for _, score := range scores {
		offset := min(max(counted, score.Offset), len(p.text))
		characters.add(p.text[counted:offset])
		counted = offset
		p.tokens = append(p.tokens, scoredToken{score.Token, score.Scored, score.LogProb, score.Top, characters.whole})
	}
	characters.add(p.text[counted:])
	return p
}
