package gpt

import (
	"cmp"
	"context"
	"math"

	"github.com/gptpipe/gptpipe/pipe"
)

// An EmbedRequest asks for the embedding of a text.
type EmbedRequest struct {
	// Text is what to embed, and Tokens the same as ids: give at most one. An
	// empty text means the start token. One that is longer than the context is
	// [ErrTooLong], never trimmed.
	Text   string
	Tokens []int32
	// Special reads spellings such as <|endoftext|> in Text as their tokens.
	Special bool
	// Pooling is [PoolMean], the default, or [PoolLast].
	Pooling Pooling
}

// Embed pools the hidden states after the model's last norm, and scales the
// result to unit length. To embed many texts, call it from many goroutines.
func (m *Model) Embed(ctx context.Context, request EmbedRequest) ([]float32, error) {
	ids, _, err := m.prompt(ctx, passage{text: request.Text, ids: request.Tokens, special: request.Special}, false)
	if err != nil {
		return nil, err
	}
	stream, err := m.pipe.Run(ctx, pipe.Job{Prompt: ids, Pooling: cmp.Or(request.Pooling, PoolMean)})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for {
		output, err := stream.Next()
		if err != nil {
			return nil, err
		}
		if output.Embedding != nil {
			return normalise(output.Embedding), nil
		}
	}
}

// normalise scales a vector to unit length, in place. Zeros stay zeros.
func normalise(vector []float32) []float32 {
	var squares float64
	for _, x := range vector {
		squares += float64(x) * float64(x)
	}
	if length := math.Sqrt(squares); length > 0 {
		for i, x := range vector {
			vector[i] = float32(float64(x) / length)
		}
	}
	return vector
}
