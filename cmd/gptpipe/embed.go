package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gptpipe/gptpipe/gpt"
)

func (a *app) embedCommand() *cobra.Command {
	var in input
	var lines bool
	pooling := gpt.PoolMean
	command := &cobra.Command{
		Use:   "embed FILE",
		Short: "Turn a text into a vector",
		Long: `Print the final hidden states of a text, pooled and scaled to unit length. The text
must fit the model's context. The file - means standard input.`,
		Example: "  gptpipe embed --lines --json sentences.txt",
		Args:    oneArgument("a file"),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			text, err := a.readText(ctx, args[0], in)
			if err != nil {
				return err
			}
			m, err := a.open(ctx)
			if err != nil {
				return err
			}
			defer m.Close()
			embed := func(ctx context.Context, text string) ([]float32, error) {
				return m.Embed(ctx, gpt.EmbedRequest{Text: text, Special: in.special, Pooling: pooling})
			}
			if lines {
				return eachLine(ctx, m, text, a.resultBar("embedding", len(text)), embed, a.printEmbedding)
			}
			embedding, err := embed(ctx, text)
			if err != nil {
				return err
			}
			return a.printEmbedding(0, text, embedding)
		},
	}
	flags := command.Flags()
	flags.Func("pooling", "`kind` of pooling: mean or last (default mean)", func(name string) error {
		var ok bool
		if pooling, ok = map[string]gpt.Pooling{"mean": gpt.PoolMean, "last": gpt.PoolLast}[name]; !ok {
			return errors.New("use mean or last")
		}
		return nil
	})
	flags.BoolVar(&lines, "lines", false, "embed each line apart")
	in.addFlags(flags)
	return command
}

// printEmbedding takes the line number 0 for a whole text.
func (a *app) printEmbedding(line int, _ string, embedding []float32) error {
	if a.json {
		return a.printJSON(struct {
			Line      int       `json:"line,omitempty"`
			Embedding []float32 `json:"embedding"`
		}{line, embedding})
	}
	var row []byte
	for _, x := range embedding {
		row = append(strconv.AppendFloat(row, float64(x), 'g', -1, 32), ' ')
	}
	row[len(row)-1] = '\n'
	_, err := a.stdout.Write(row)
	return err
}
