package profile_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gptpipe/gptpipe/gpt"
)

func Example() {
	ctx := context.Background()
	m, err := gpt.Open(ctx, "../gpt/testdata/fable", &gpt.Options{Device: "cpu"})
	if err != nil {
		log.Panic(err)
	}
	defer m.Close()

	profiler, err := m.StartProfile(ctx, nil)
	if err != nil {
		log.Panic(err)
	}
	if _, err := gpt.Collect(m.Generate(ctx, gpt.Request{Prompt: "Once upon a time", MaxTokens: 10})); err != nil {
		log.Panic(err)
	}
	// The first token comes from the prompt's cycle, and the rest from decoding.
	for _, coil := range profiler.Stop().Decode.Coils {
		fmt.Println("coil", coil.Block, "ran", coil.Total.Count, "times")
	}
	// Output:
	// coil 0 ran 9 times
	// coil 1 ran 9 times
}
