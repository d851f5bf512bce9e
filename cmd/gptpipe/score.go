package main

import (
	"context"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/gptpipe/gptpipe/gpt"
)

func (a *app) scoreCommand() *cobra.Command {
	var request gpt.ScoreRequest
	var in input
	var lines bool
	command := &cobra.Command{
		Use:   "score FILE",
		Short: "Measure how likely a text is",
		Long: `Print the perplexity of a text of any length. A terminal also gets the text, with
each token shaded by its surprisal. The file - means standard input.`,
		Example: `  gptpipe score essay.txt
  gptpipe score --lines --bos sentences.txt | sort -k2 -g`,
		Args: oneArgument("a file"),
		RunE: func(command *cobra.Command, args []string) (err error) {
			ctx := command.Context()
			if request.Text, err = a.readText(ctx, args[0], in); err != nil {
				return err
			}
			request.Special = in.special
			m, err := a.open(ctx)
			if err != nil {
				return err
			}
			defer m.Close()
			if limit := m.Info().Model.Context; request.Stride >= limit {
				return usagef("--stride is %d; it must be less than the model's context, %d", request.Stride, limit)
			}
			if lines {
				return a.scoreLines(ctx, m, request)
			}
			return a.scoreText(ctx, m, request)
		},
	}
	flags := command.Flags()
	flags.Var(atLeast(&request.Stride, 1), "stride", "tokens between windows, for a text longer than the context (default: half of it)")
	flags.BoolVar(&request.StartToken, "bos", false, "put the start token first, so that the text's first token is scored")
	flags.BoolVar(&lines, "lines", false, "score each line apart")
	in.addFlags(flags)
	return command
}

// A scoredText is the result for a text or a line. The lists are kept for JSON
// only, so that otherwise memory does not grow with the text.
type scoredText struct {
	Line       int        `json:"line,omitempty"`
	Tokens     []int32    `json:"tokens"`
	LogProbs   []*float32 `json:"logprobs"`
	Perplexity *float64   `json:"perplexity"` // nil if no token was scored

	scored int
}

// score shows each token to watch as it comes.
func (a *app) score(ctx context.Context, m *gpt.Model, request gpt.ScoreRequest, watch func(gpt.TokenScore)) (scoredText, error) {
	result := scoredText{Tokens: []int32{}, LogProbs: []*float32{}}
	perplexity, err := gpt.Perplexity(func(yield func(gpt.TokenScore, error) bool) {
		for token, err := range m.Score(ctx, request) {
			if !yield(token, err) {
				return
			}
			watch(token)
			result.add(token, a.json)
		}
	})
	if result.scored > 0 {
		result.Perplexity = new(min(perplexity, math.MaxFloat64)) // JSON has no infinity
	}
	return result, err
}

func (s *scoredText) add(token gpt.TokenScore, keep bool) {
	if token.Scored {
		s.scored++
	}
	if keep {
		var logProb *float32
		if token.Scored {
			logProb = new(token.LogProb)
		}
		s.Tokens, s.LogProbs = append(s.Tokens, token.Token), append(s.LogProbs, logProb)
	}
}

func (a *app) scoreText(ctx context.Context, m *gpt.Model, request gpt.ScoreRequest) error {
	progress := newBar(a.stderr, "scoring", int64(len(request.Text)))
	shaded := !a.json && hasColour(a.stdout)
	var shader shader
	result, err := a.score(ctx, m, request, func(token gpt.TokenScore) {
		if progress.set(int64(token.Offset)); !shaded {
			return
		}
		if lines := shader.add(token); lines != "" {
			_ = progress.printAbove(a.stdout, lines) // the perplexity's write will fail too
		}
	})
	if progress.close(); shaded && err == nil {
		fmt.Fprint(a.stdout, shader.finish())
	}
	switch {
	case err != nil:
	case a.json:
		err = a.printJSON(result)
	case result.Perplexity == nil:
		_, err = fmt.Fprintln(a.stdout, "no perplexity: it takes two tokens, or one with --bos")
	default:
		_, err = fmt.Fprintf(a.stdout, "perplexity %.4f over %d tokens\n", *result.Perplexity, result.scored)
	}
	return err
}

func (a *app) scoreLines(ctx context.Context, m *gpt.Model, request gpt.ScoreRequest) error {
	terminal := isTerminal(a.stdout)
	return a.eachLine(ctx, m, "scoring", request.Text, func(ctx context.Context, number int, line string) (string, error) {
		request := request
		request.Text = line
		result, err := a.score(ctx, m, request, func(gpt.TokenScore) {})
		if err != nil {
			return "", err
		}
		if result.Line = number; a.json {
			return jsonLine(result)
		}
		perplexity := "-"
		if result.Perplexity != nil {
			perplexity = fmt.Sprintf("%.4f", *result.Perplexity)
		}
		if terminal {
			line = printable(line)
		}
		return fmt.Sprintf("%d\t%s\t%s\n", number, perplexity, line), nil
	})
}
