package pipe_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/gptpipe/gptpipe/model"
	"github.com/gptpipe/gptpipe/pipe"
)

// One job scores a prompt and continues it twice, from a single prefill.
func Example() {
	checkpoint, err := model.Random(model.Config{Vocab: 100, Context: 32, Width: 16, Heads: 2, Blocks: 2, Inner: 64, Epsilon: 1e-5}, 1)
	if err != nil {
		log.Fatal(err)
	}
	p, err := pipe.Open(checkpoint, pipe.Config{Device: "cpu"})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	stream, err := p.Run(context.Background(), pipe.Job{
		Prompt: []int32{5, 17, 42}, ScoreFrom: 1,
		Samples: 2, MaxTokens: 8, Sampling: pipe.Sampling{Temperature: 0.8},
	})
	var scores, tokens int
	for err == nil {
		var out pipe.Output
		out, err = stream.Next()
		scores, tokens = scores+len(out.Scores), tokens+len(out.Tokens)
	}
	if !errors.Is(err, io.EOF) {
		log.Print(err)
	}
	fmt.Println(scores, "scores and", tokens, "tokens")
	// Output: 2 scores and 16 tokens
}
