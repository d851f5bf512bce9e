package backend

import "github.com/gptpipe/gptpipe/internal/checkpoint/arch"

// PhaseOf returns the phase of a cycle that reads a layer's weights.
func PhaseOf(layer arch.Layer) Phase {
	return [arch.Layers]Phase{
		arch.Tokens: Embed, arch.Positions: Embed,
		arch.QKV: QKV, arch.Projection: Projection, arch.Up: Up, arch.Down: Down,
		arch.LMHead: Logit,
	}[layer]
}
