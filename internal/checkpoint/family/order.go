package family

import (
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// A rowOrder says where the files hold each output of one of arch's tensors. An
// output is a row of a matrix, or a value of a vector.
type rowOrder struct {
	config    arch.Config
	tensor    arch.Tensor
	transform Transform
	pieces    int
}

// ofOutputs reports whether the tensor has one entry for each output of a layer.
func (o rowOrder) ofOutputs(layer arch.Layer) bool {
	return o.tensor.Layer == layer && (o.tensor.Part == arch.Weight || o.tensor.Part == arch.Bias)
}

// pieceSize returns the number of outputs in one piece.
func (o rowOrder) pieceSize(piece int) int {
	switch c := o.config; {
	case o.pieces > 1 && o.ofOutputs(arch.QKV):
		return [...]int{c.Heads, c.KeyHeads(), c.KeyHeads()}[piece] * c.HeadSize()
	case o.tensor.Part == arch.Weight:
		return o.tensor.Rows.Size() / o.pieces
	}
	return o.tensor.Columns.Size() / o.pieces
}

// locate returns the piece that holds an output, and its index there.
func (o *rowOrder) locate(output int) (piece, index int) {
	switch {
	case o.tensor.Part == arch.QueryGain || o.tensor.Part == arch.KeyGain:
		return 0, o.withinHead(output)
	case !o.ofOutputs(arch.QKV):
		return output % o.pieces, output / o.pieces
	}
	const values = 2 // after queries and keys
	size, heads, keyHeads := o.config.HeadSize(), o.config.Heads, o.config.KeyHeads()
	kind, head, value := 0, output/size, output%size
	if head >= heads {
		kind, head = 1+(head-heads)/keyHeads, (head-heads)%keyHeads
	}
	if kind != values {
		value = o.withinHead(value)
	}
	switch {
	case o.pieces > 1:
		return kind, head*size + value
	case o.transform&HeadByHead != 0:
		return 0, (3*head+kind)*size + value
	}
	return 0, output/size*size + value
}

// withinHead returns where the files hold one value of a query or a key.
func (o *rowOrder) withinHead(value int) int {
	if rotated := o.config.Rotary.Width; o.transform&RotaryHalves != 0 && value < rotated {
		return value/2 + value%2*rotated/2
	}
	return value
}

// reader joins the pieces, in arch's order.
func (o rowOrder) reader(pieces []weights.Rows) weights.Rows {
	switch {
	case len(pieces) == 1 && (o.transform&^Transposed == 0 || o.tensor.Part == arch.Gain || o.tensor.Part == arch.Shift):
		return pieces[0]
	case o.tensor.Part == arch.Weight:
		return &gatheredMatrix{o, pieces}
	}
	return &gatheredVector{o, pieces}
}

type gatheredMatrix struct {
	order  rowOrder
	pieces []weights.Rows
}

func (g *gatheredMatrix) Read(dst []float32, first int) error {
	columns := g.order.tensor.Columns.Size()
	for row := range len(dst) / columns {
		piece, index := g.order.locate(first + row)
		if err := g.pieces[piece].Read(dst[row*columns:][:columns], index); err != nil {
			return err
		}
	}
	return nil
}

type gatheredVector gatheredMatrix

func (g *gatheredVector) Read(dst []float32, _ int) error {
	stored := make([][]float32, len(g.pieces))
	for i, piece := range g.pieces {
		stored[i] = make([]float32, g.order.pieceSize(i))
		if err := piece.Read(stored[i], 0); err != nil {
			return err
		}
	}
	for i := range dst {
		piece, index := g.order.locate(i)
		dst[i] = stored[piece][index]
	}
	return nil
}
