package main

import (
	"context"
	"fmt"

	"github.com/gptpipe/gptpipe/gpt"
	"github.com/gptpipe/gptpipe/internal/text/textfile"
)

// eachLine computes a line of output for every line of a text, with enough of
// them at once to keep the model's batches full, and prints them in order.
func (a *app) eachLine(ctx context.Context, m *gpt.Model, label, text string,
	compute func(ctx context.Context, number int, line string) (string, error),
) error {
	type task struct {
		number, bytes int
		result        string
		done          chan error
	}
	progress := newBar(a.stderr, label, int64(len(text)))
	defer progress.close()
	progress.set(0)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var bytes int64
	finish := func(t *task) error {
		if err := <-t.done; err != nil {
			return fmt.Errorf("line %d: %w", t.number, err)
		}
		bytes += int64(t.bytes)
		progress.set(min(bytes, int64(len(text))))
		return progress.printAbove(a.stdout, t.result)
	}
	tasks := make(chan *task, 2*m.Info().MaxRunning)
	for number, line := range textfile.Lines(text) {
		if len(tasks) == cap(tasks) {
			if err := finish(<-tasks); err != nil {
				return err
			}
		}
		t := &task{number: number, bytes: len(line) + 1, done: make(chan error, 1)}
		tasks <- t
		go func() {
			var err error
			t.result, err = compute(ctx, number, line)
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
