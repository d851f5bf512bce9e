package main

import (
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/internal/testing/testenv"
)

func TestAnInterruptEndsTokenizeInsideAWord(t *testing.T) {
	// Looking only between tokens would print thousands of them first.
	ctx, word := testenv.NewCountdown(t.Context(), 4000), strings.Repeat("a", 8<<20)
	var stdout strings.Builder
	if status := run(ctx, onFable("tokenize", "-"), strings.NewReader(word), &stdout, io.Discard); status != exitInterrupted || stdout.Len() > 0 {
		t.Errorf("got status %d and %d bytes", status, stdout.Len())
	}
}

func TestTokenizeNeedsNoWeights(t *testing.T) {
	const folder = "../../internal/text/tokenizer/testdata/kinds/llama2"
	cases, err := os.ReadFile(folder + "/cases.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	want := jsonLines[struct {
		Text  string
		Plain []int32
	}](t, string(cases))[3]
	for _, path := range []string{folder, folder + "/tokenizer.gguf"} {
		got := jsonLines[record](t, succeed(t, want.Text, "tokenize", "--json", "-m", path, "-"))[0].Tokens
		if len(got) == 0 || !slices.Equal(got, want.Plain) {
			t.Errorf("%s: %q gave %v, want %v", path, want.Text, got, want.Plain)
		}
	}
}
