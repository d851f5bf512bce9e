package main

import (
	"bufio"
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gptpipe/gptpipe/internal/text/tokenizer"
)

func (a *app) tokenizeCommand() *cobra.Command {
	var in input
	command := &cobra.Command{
		Use:     "tokenize FILE",
		Short:   "Print the token ids of a text",
		Long:    "Print the token ids of a text. The file - means standard input.",
		Example: "  gptpipe tokenize essay.txt | wc -w",
		Args:    oneArgument("a file"),
		RunE: func(command *cobra.Command, args []string) error {
			text, err := a.readText(command.Context(), args[0], in)
			if err != nil {
				return err
			}
			return a.tokenize(command.Context(), text, in.special)
		},
	}
	in.addFlags(command.Flags())
	return command
}

// tokenize needs no device and no weights, so it does not load the model. It
// writes its JSON by hand so that ids need not be kept.
func (a *app) tokenize(ctx context.Context, text string, special bool) error {
	checkpoint, err := a.checkpoint(ctx)
	if err != nil {
		return err
	}
	defer checkpoint.Close()
	tokenizer, err := tokenizer.Load(checkpoint.Files())
	if err != nil {
		return err
	}
	opening, separator, closing := "", " ", "\n"
	if a.json {
		opening, separator, closing = `{"tokens":[`, ",", "]}\n"
	}
	out := bufio.NewWriter(a.stdout) // it keeps its first error for Flush
	_, _ = out.WriteString(opening)
	var before string
	for piece, err := range tokenizer.Pieces(ctx, text, special) {
		if err != nil {
			return err
		}
		_, _ = out.Write(strconv.AppendInt(append(out.AvailableBuffer(), before...), int64(piece.ID), 10))
		before = separator
	}
	_, _ = out.WriteString(closing)
	return out.Flush()
}
