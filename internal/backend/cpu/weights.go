package cpu

import (
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
)

// weights are the packed parameters of a range of blocks.
type weights struct {
	tokens     *matrix   // nil unless the range starts the model
	positions  []float32 // with tokens
	blocks     []block
	lastNorm   norm
	lmHeadNorm norm    // lastNorm, times the spread of the LM head's columns
	lmHead     *matrix // nil unless the range ends the model; may be tokens
}

type block struct {
	index                     int // in the whole model
	attentionNorm, mlpNorm    norm
	qkv, projection, up, down *matrix
}

type norm struct{ gain, bias []float32 }

// times returns a norm whose outputs are multiplied by factors, if there are any.
func (n norm) times(factors []float32) norm {
	n = norm{slices.Clone(n.gain), slices.Clone(n.bias)}
	for i, factor := range factors {
		n.gain[i] *= factor
		n.bias[i] *= factor
	}
	return n
}

// A matrix is a linear layer, packed as strips of [simd.Strip] outputs. Each of
// a strip's panels lies in a plane of its own, so that consecutive strips make
// three long streams through memory, which a core reads faster than one.
type matrix struct {
	format     simd.Format
	inputs     int
	depth      int // inputs, padded
	strips     int
	panelBytes int
	planes     [simd.Panels][]byte
	bias       []float32 // padded
	// columns is set for an int8 embedding or LM head, which is stored standardised.
	columns quant.Columns
}

// panel returns the weights of the outputs from simd.Lanes × i on.
func (m *matrix) panel(i int) []byte {
	return m.planes[i%simd.Panels][i/simd.Panels*m.panelBytes:][:m.panelBytes]
}

// row reads back the weights of one output.
func (m *matrix) row(dst []float32, output int) {
	simd.Unpack(m.format, dst, m.panel(output/simd.Lanes), output%simd.Lanes)
	m.columns.Restore(dst)
}
