package main

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/gptpipe/gptpipe/gpt"
	"github.com/gptpipe/gptpipe/internal/text/textfile"
)

// A lineTask is one line on its way from the input to the output.
type lineTask struct {
	number       int
	text, result string
	err          error
	done         chan struct{}
}

// A lineFunc computes the output for one line.
type lineFunc func(ctx context.Context, number int, line string) (string, error)

// eachLine computes a line of output for every line of a text, with enough of
// them at once to keep the model's cycles full, and prints them in order.
func (a *app) eachLine(ctx context.Context, m *gpt.Model, label, text string, compute lineFunc) error {
	progress := newBar(a.stderr, label, int64(len(text)))
	defer progress.close()
	progress.set(0)
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// The model serves short lines first, so finished ones need room to wait for
	// a longer one before them.
	workers := lineWorkers(m.Info(), text)
	ordered, work := make(chan *lineTask, 8*workers), make(chan *lineTask, workers)
	running.Go(func() { splitLines(ctx, text, ordered, work) })
	for range workers {
		running.Go(func() {
			for t := range work {
				t.result, t.err = compute(ctx, t.number, t.text)
				close(t.done)
			}
		})
	}

	var output strings.Builder
	var read int64
	flush := func() error {
		defer output.Reset()
		if progress.set(min(read, int64(len(text)))); output.Len() == 0 {
			return nil
		}
		return progress.printAbove(a.stdout, output.String())
	}
	for t := range ordered {
		// A write for each line would cost more than a GPU takes to score it.
		if !isClosed(t.done) || t.err != nil || output.Len() > 64<<10 {
			if err := flush(); err != nil {
				return err
			}
		}
		if <-t.done; t.err != nil {
			return fmt.Errorf("line %d: %w", t.number, t.err)
		}
		read += int64(len(t.text)) + 1
		output.WriteString(t.result)
	}
	if err := flush(); err != nil {
		return err
	}
	return ctx.Err()
}

// lineWorkers returns how many of a text's lines fill the cycles in flight and
// two more: one that is being gathered, and one whose results are being read.
func lineWorkers(info gpt.Info, text string) int {
	const bytesPerToken, most = 5, 1 << 14
	lines := 1 + max(strings.Count(text, "\n"), strings.Count(text, "\r"))
	tokens := max(len(text)/lines/bytesPerToken, 1) // of a typical line
	return min(max((info.QueueDepth+2)*info.MaxRows/tokens, 2*info.MaxRunning), lines, most)
}

// splitLines sends each line to both channels, until ctx ends, and closes them.
func splitLines(ctx context.Context, text string, ordered, work chan<- *lineTask) {
	defer close(ordered)
	defer close(work)
	for number, line := range textfile.Lines(text) {
		t := &lineTask{number: number, text: line, done: make(chan struct{})}
		work <- t
		select {
		case ordered <- t:
		case <-ctx.Done():
			return
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
