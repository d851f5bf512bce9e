package recorder

import (
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
	"github.com/gptpipe/gptpipe/model"
)

const (
	phaseCount      = backend.Download + 1
	activationBytes = 4
)

// A load is the size of a cycle.
type load struct {
	rows      float64
	logits    float64 // picks that need the head
	positions float64 // whose keys and values some row reads
	pairs     float64 // of a row and a position that it attends to
}

func measure(c *backend.Cycle) (l load) {
	for i := range c.Runs {
		before, rows := float64(c.Runs[i].Position), float64(len(c.Runs[i].Tokens))
		l.rows += rows
		l.positions += before + rows
		l.pairs += rows*before + rows*(rows+1)/2
	}
	for i := range c.Picks {
		if c.Picks[i].Want != backend.WantHidden {
			l.logits++
		}
	}
	return l
}

// A cost is the least work that a phase needs. A kernel that reads something
// twice moves more bytes than this, and shows a lower rate for it.
type cost struct{ bytes, flops float64 }

// costs returns the cost of each phase of a cycle, for one coil. Biases, norms
// and the cycle's plan are too small to count.
func (c *Config) costs(l load) [phaseCount]cost {
	m := c.Model
	width, inner, vocab := float64(m.Width), float64(m.Inner), float64(m.Vocab)
	weight, embedding, head := weightBytes(c.Weights), c.tableBytes(0), c.tableBytes(len(c.Stages)-1)
	position := float64(c.PageBytes) / backend.PageSize / float64(m.Blocks) // one block's key and value
	product := func(rows, in, out, weight float64) cost {
		return cost{in*out*weight + rows*(in+out)*activationBytes, 2 * rows * in * out}
	}

	costs := [phaseCount]cost{
		backend.Embed:      {bytes: l.rows * width * (2*embedding + activationBytes)},
		backend.QKV:        product(l.rows, width, 3*width, weight),
		backend.Attention:  {l.positions*position + 2*l.rows*width*activationBytes, 4 * l.pairs * width},
		backend.Projection: product(l.rows, width, width, weight),
		backend.Up:         product(l.rows, width, inner, weight),
		backend.Down:       product(l.rows, inner, width, weight),
		backend.Select:     {bytes: l.logits * vocab * activationBytes},
	}
	if l.logits > 0 {
		costs[backend.Logit] = product(l.logits, width, vocab, head)
	}
	return costs
}

// tableBytes returns the size of a value of the embedding or the head on a stage.
// OpenCL devices keep those at f16 beside int8 blocks.
func (c *Config) tableBytes(stage int) float64 {
	if c.Weights == model.Int8 && c.Stages[stage].Device != Host {
		return weightBytes(model.F16)
	}
	return weightBytes(c.Weights)
}

func weightBytes(p model.Precision) float64 {
	switch p {
	case model.F32:
		return 4
	case model.Int8:
		return 1 + 2.0/quant.Block // a 16-bit scale for each block
	default:
		return 2
	}
}
