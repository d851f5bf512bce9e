package family

import "github.com/gptpipe/gptpipe/internal/checkpoint/arch"

// gptNeo follows GPTNeoConfig and GPTNeoForCausalLM in transformers. llama.cpp does not
// have it.
func gptNeo() *Family {
	return &Family{
		ModelType: "gpt_neo",
		Config: func(k *Keys, c *arch.Config) {
			c.UnscaledAttention, c.NoQKVBias = true, true
			k.Int(&c.Vocab, 50257, "vocab_size")
			k.Int(&c.Context, 2048, "max_position_embeddings")
			k.Int(&c.Width, 2048, "hidden_size")
			k.Int(&c.Heads, 16, "num_heads", "num_attention_heads")
			k.Int(&c.Blocks, 24, "num_layers", "num_hidden_layers")
			k.Int(&c.Inner, 4*c.Width, "intermediate_size")
			k.Float(&c.Epsilon, 1e-5, "layer_norm_epsilon")
			k.Activation(&c.Activation, "gelu_new", "activation_function")
			k.Int(&c.Window.Size, 256, "window_size")
			k.AttentionTypes(c, `[[["global","local"],12]]`)
			c.UntiedHead = !k.Bool(true, "tie_word_embeddings")
			k.Tokens(c, 50256, 50256)
		},

		Prefix: "transformer.",
		Sources: [arch.Layers]Source{
			arch.Tokens:    {Hub: Names{Matrix: "wte"}},
			arch.Positions: {Hub: Names{Matrix: "wpe"}},
			arch.QKV: {Hub: Names{
				Norm:   "h.#.ln_1",
				Pieces: []string{"h.#.attn.attention.q_proj", "h.#.attn.attention.k_proj", "h.#.attn.attention.v_proj"},
			}},
			arch.Projection: {Hub: Names{Matrix: "h.#.attn.attention.out_proj"}},
			arch.Up:         {Hub: Names{Norm: "h.#.ln_2", Matrix: "h.#.mlp.c_fc"}},
			arch.Down:       {Hub: Names{Matrix: "h.#.mlp.c_proj"}},
			arch.LMHead:     {Hub: Names{Norm: "ln_f", Matrix: "lm_head"}},
		},
	}
}
