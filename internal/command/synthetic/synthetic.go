// Package synthetic makes models with random weights in the shapes of real ones,
// for benchmarks and tuning that need no download.
package synthetic

import (
	"fmt"

	"github.com/gptpipe/gptpipe/model"
)

// Open returns seeded random weights in the shape of gpt2, gpt2-medium,
// gpt2-large or gpt2-xl. They are the same in every process, and have no
// tokenizer.
func Open(name string) (*model.Checkpoint, error) {
	shape, ok := map[string]struct{ width, blocks int }{
		"gpt2":        {768, 12},
		"gpt2-medium": {1024, 24},
		"gpt2-large":  {1280, 36},
		"gpt2-xl":     {1600, 48},
	}[name]
	if !ok {
		return nil, fmt.Errorf("%w: there is no shape %q; use gpt2, gpt2-medium, gpt2-large or gpt2-xl", model.ErrInvalid, name)
	}
	return model.Random(model.Config{
		Vocab: 50257, Context: 1024, Epsilon: 1e-5, StartToken: 50256, EndToken: 50256,
		Width: shape.width, Heads: shape.width / 64, Inner: 4 * shape.width, Blocks: shape.blocks,
	}, 1)
}
