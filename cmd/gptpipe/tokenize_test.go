package main

import (
	"io"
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
