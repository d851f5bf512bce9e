package family

import (
	"slices"

	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// centreKeys returns a block's QKV bias, changed so that the values of a key which are
// not rotated have no constant term: the bias cancels what the norm's shift adds.
//
// A constant in those values adds the same to all of a query's scores, so softmax
// ignores it. But it uses up the bits of an f16 KV cache. Pythia's reaches 67 and meets
// queries of 1,150, which moves log-probabilities by about 1 unless it is removed.
func (m *Model) centreKeys(bias weights.Rows, block int) (weights.Rows, error) {
	matrix, err := m.Tensor(m.Config.Matrix(arch.QKV, block))
	if err != nil {
		return nil, err
	}
	t, _ := m.Config.Tensor(arch.Role{Layer: arch.QKV, Part: arch.Shift}, block)
	shift, err := m.Tensor(t)
	return &centredKeys{m.Config, matrix, shift, bias}, err
}

type centredKeys struct {
	config              arch.Config
	matrix, shift, bias weights.Rows
}

func (k *centredKeys) Read(dst []float32, _ int) error {
	if len(dst) == 0 {
		return nil
	}
	c := &k.config
	size := c.HeadSize()
	shift, rows := make([]float32, c.Width), make([]float32, (size-c.Rotary.Width)*c.Width)
	if err := k.bias.Read(dst, 0); err != nil {
		return err
	}
	if err := k.shift.Read(shift, 0); err != nil {
		return err
	}
	for head := c.Heads; head < c.Heads+c.KeyHeads(); head++ {
		output := head*size + c.Rotary.Width
		if err := k.matrix.Read(rows, output); err != nil {
			return err
		}
		for row := range slices.Chunk(rows, c.Width) {
			sum := 0.0
			for i, weight := range row {
				sum += float64(weight) * float64(shift[i])
			}
			dst[output] = float32(-sum)
			output++
		}
	}
	return nil
}
