// Profile records two requests that run at once. It prints where the time went,
// and writes trace.json, which Perfetto opens:
//
//	go run ./examples/profile
package main

import (
	"context"
	"errors"
	"log"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/gptpipe/gptpipe/gpt"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	m, err := gpt.Open(ctx, "openai-community/gpt2", nil)
	if err != nil {
		return err
	}
	defer m.Close()

	profiler, err := m.StartProfile(ctx, nil)
	if err != nil {
		return err
	}
	var requests errgroup.Group
	for _, prompt := range []string{"Once upon a time", "The capital of France is"} {
		requests.Go(func() error {
			_, err := gpt.Collect(m.Generate(ctx, gpt.Request{Prompt: prompt, MaxTokens: 32}))
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		return err
	}
	profile := profiler.Stop()

	file, err := os.Create("trace.json")
	if err != nil {
		return err
	}
	return errors.Join(profile.WriteTable(os.Stdout), profile.WriteTrace(file), file.Close())
}
