package model

import (
	"fmt"
	"math"
)

// Config holds the sizes of a GPT-2 model and every setting that changes its
// arithmetic. The zero value of each switch is what OpenAI's checkpoints use.
type Config struct {
	Vocab   int // rows of the token embedding
	Context int // positions: the longest sequence
	Width   int // size of the residual stream
	Heads   int // attention heads; divides Width
	Blocks  int // transformer blocks
	Inner   int // size of the MLP's hidden layer

	Epsilon    float64    // added to the variance in every norm
	Activation Activation // the MLP's non-linearity

	UnscaledAttention bool // scores are not divided by the root of the head size
	ScaleByBlock      bool // scores of block b are also divided by b + 1
	UntiedHead        bool // logits come from a matrix other than the token embedding

	// StartToken and EndToken are the ids that begin and end a text, or -1
	// where the vocabulary has none.
	StartToken, EndToken int
}

// HeadSize returns the width of one attention head.
func (c Config) HeadSize() int { return c.Width / c.Heads }

// Activation names the non-linearity of the MLP.
type Activation int

// The activations that GPT-2 checkpoints use.
const (
	GELUTanh Activation = iota // GELU in its tanh form
	GELUErf                    // GELU in its exact form
	ReLU
	SiLU
)

// Bounds on a Config. They are far above any GPT-2, and keep ids, positions and
// the product of two sizes from overflowing.
const (
	maxSize   = 1 << 24
	maxBlocks = 1 << 12
)

func (c Config) validate() error {
	for _, size := range []struct {
		name       string
		value, max int
	}{
		{"Vocab (vocab_size)", c.Vocab, maxSize},
		{"Context (n_positions)", c.Context, maxSize},
		{"Width (n_embd)", c.Width, maxSize},
		{"Heads (n_head)", c.Heads, maxSize},
		{"Blocks (n_layer)", c.Blocks, maxBlocks},
		{"Inner (n_inner)", c.Inner, maxSize},
	} {
		if size.value < 1 || size.value > size.max {
			return fmt.Errorf("%w: %s is %d; it must be from 1 to %d", ErrInvalid, size.name, size.value, size.max)
		}
	}
	switch {
	case c.Width%c.Heads != 0:
		return fmt.Errorf("%w: Heads (n_head) is %d, which does not divide Width (n_embd), %d", ErrInvalid, c.Heads, c.Width)
	case !(c.Epsilon >= 0 && c.Epsilon <= math.MaxFloat32):
		return fmt.Errorf("%w: Epsilon (layer_norm_epsilon) is %g; it must be finite and not negative", ErrInvalid, c.Epsilon)
	case c.Activation < GELUTanh || c.Activation > SiLU:
		return fmt.Errorf("%w: there is no Activation %d", ErrInvalid, c.Activation)
	case min(c.StartToken, c.EndToken) < -1 || max(c.StartToken, c.EndToken) >= c.Vocab:
		return fmt.Errorf("%w: StartToken is %d and EndToken is %d; each must be -1 or an id below %d",
			ErrInvalid, c.StartToken, c.EndToken, c.Vocab)
	}
	return nil
}
