package main

import (
	"bufio"
	"context"
	"io/fs"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gptpipe/gptpipe/internal/checkpoint/hub"
	"github.com/gptpipe/gptpipe/internal/checkpoint/source"
	"github.com/gptpipe/gptpipe/internal/text/tokenizer"
	"github.com/gptpipe/gptpipe/model"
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

// tokenize needs no device and no weights, so it fetches only the tokenizer. It
// writes its JSON by hand so that ids need not be kept.
func (a *app) tokenize(ctx context.Context, text string, special bool) error {
	progress := downloadProgress{stderr: a.stderr}
	files, err := source.FindTokenizer(ctx, a.model, a.adapter, hub.Options{Offline: a.offline, Progress: progress.report}, checkpointFiles)
	if progress.close(); err != nil {
		return err
	}
	tokenizer, err := tokenizer.Load(files)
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

func checkpointFiles(path string) (fs.FS, error) {
	checkpoint, err := model.Open(path)
	if err != nil {
		return nil, err
	}
	return checkpoint.Files(), checkpoint.Close()
}
