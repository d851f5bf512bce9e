// Generate streams GPT-2's continuation of a prompt:
//
//	go run ./examples/generate Once upon a time
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/gptpipe/gptpipe/gpt"
)

func main() {
	if err := generate(context.Background(), strings.Join(os.Args[1:], " ")); err != nil {
		log.Fatal(err)
	}
}

func generate(ctx context.Context, prompt string) error {
	m, err := gpt.Open(ctx, "openai-community/gpt2", nil)
	if err != nil {
		return err
	}
	defer m.Close()

	fmt.Print(prompt)
	request := gpt.Request{Prompt: prompt, MaxTokens: 60, Sampling: gpt.Sampling{Temperature: 0.8, TopK: 40}}
	for chunk, err := range m.Generate(ctx, request) {
		if err != nil {
			return err
		}
		fmt.Print(chunk.Text)
	}
	fmt.Println()
	return nil
}
