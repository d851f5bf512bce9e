package model

import "fmt"

const (
	embeddingName = "wte.weight"
	positionsName = "wpe.weight"
	headName      = "lm_head.weight"
)

// A parameter is one of the tensors that make up a GPT-2 model.
type parameter struct {
	name          string // on the hub
	ggufName      string
	role          role
	rows, columns int
}

type role int

const (
	table  role = iota // a row for each token or position
	matrix             // the hub holds it as [in, out]
	gain
	bias
)

// parameters lists the model's tensors in the order of the forward pass.
func (c Config) parameters() []parameter {
	all := []parameter{
		{embeddingName, ggufEmbedding, table, c.Vocab, c.Width},
		{positionsName, ggufPositions, table, c.Context, c.Width},
	}
	layer := func(name, ggufName string, weight role, rows, columns, outputs int) {
		all = append(all,
			parameter{name + ".weight", ggufName + ".weight", weight, rows, columns},
			parameter{name + ".bias", ggufName + ".bias", bias, 1, outputs})
	}
	norm := func(name, ggufName string) { layer(name, ggufName, gain, 1, c.Width, c.Width) }
	linear := func(name, ggufName string, out, in int) { layer(name, ggufName, matrix, out, in, out) }
	for block := range c.Blocks {
		h, blk := fmt.Sprintf("h.%d.", block), fmt.Sprintf("blk.%d.", block)
		norm(h+"ln_1", blk+"attn_norm")
		linear(h+"attn.c_attn", blk+"attn_qkv", 3*c.Width, c.Width)
		linear(h+"attn.c_proj", blk+"attn_output", c.Width, c.Width)
		norm(h+"ln_2", blk+"ffn_norm")
		linear(h+"mlp.c_fc", blk+"ffn_up", c.Inner, c.Width)
		linear(h+"mlp.c_proj", blk+"ffn_down", c.Width, c.Inner)
	}
	norm("ln_f", "output_norm")
	if c.UntiedHead {
		all = append(all, parameter{headName, ggufHead, table, c.Vocab, c.Width})
	}
	return all
}
