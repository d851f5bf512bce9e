package desc

import (
	"github.com/gptpipe/gptpipe/internal/backend/desc/layout"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
)

// sizes are the widths of the activations on the device, with their padding.
type sizes struct {
	width          int // of the residual stream
	headSize       int
	attentionWidth int // of all heads together
	kvWidth        int // of all heads of keys
	inner          int // of the MLP's hidden layer
	logits         int
}

func sizesOf(c arch.Config) sizes {
	projection := c.Matrix(arch.Projection, 0)
	return sizes{
		width:          layout.Padded(projection.Rows),
		headSize:       layout.PaddedSegment(projection.Columns),
		attentionWidth: layout.Padded(projection.Columns),
		kvWidth:        c.KeyHeads() * layout.PaddedSegment(projection.Columns),
		inner:          layout.Padded(c.Matrix(arch.Down, 0).Columns),
		logits:         layout.Padded(c.Matrix(arch.LMHead, 0).Rows),
	}
}

func (d *design) format() quant.Format { return quant.Format(d.config.Weights) }

// matrix returns the shape and format of a layer's weights on the device.
func (d *design) matrix(layer arch.Layer) *layout.Tensor { return &d.matrices[layer] }

// matricesOf looks each layer up once, since that is too slow for the planning of a cycle.
func matricesOf(c arch.Config, formats layout.Formats) (matrices [arch.Layers]layout.Tensor) {
	for layer := range arch.Layers {
		matrices[layer] = layout.Tensor{Tensor: c.Matrix(layer, 0), Format: formats[layer]}
	}
	return matrices
}
