package model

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
