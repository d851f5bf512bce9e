package main

import (
	"context"
	"fmt"

	"github.com/gptpipe/gptpipe/gpt"
	"github.com/gptpipe/gptpipe/internal/textfile"
)

// eachLine computes a result for every line of a text, with enough of them at
// once to keep the model's batches full, and prints the results in order.
func eachLine[Result any](
	ctx context.Context, m *gpt.Model, text string, progress *bar,
	compute func(ctx context.Context, line string) (Result, error),
	show func(number int, line string, result Result) error,
) error {
	type task struct {
		number int
		line   string
		result Result
		done   chan error
	}
	defer progress.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var bytes int64
	finish := func(t *task) error {
		if err := <-t.done; err != nil {
			return fmt.Errorf("line %d: %w", t.number, err)
		}
		bytes += int64(len(t.line)) + 1
		progress.set(min(bytes, int64(len(text))))
		return show(t.number, t.line, t.result)
	}
	tasks := make(chan *task, 2*m.Info().MaxRunning)
	for number, line := range textfile.Lines(text) {
		if len(tasks) == cap(tasks) {
			if err := finish(<-tasks); err != nil {
				return err
			}
		}
		t := &task{number: number, line: line, done: make(chan error, 1)}
		tasks <- t
		go func() {
			var err error
			t.result, err = compute(ctx, line)
			t.done <- err
		}()
	}
	close(tasks)
	for t := range tasks {
		if err := finish(t); err != nil {
			return err
		}
	}
	return nil
}
