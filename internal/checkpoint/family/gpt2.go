package family

import "github.com/gptpipe/gptpipe/internal/checkpoint/arch"

// gpt2 follows GPT2Config and GPT2LMHeadModel in transformers, and llama.cpp's
// converter.
func gpt2() *Family {
	return &Family{
		ModelType: "gpt2",
		// add_cross_attention is not read: with no encoder, transformers skips those layers.
		Config: func(k *Keys, c *arch.Config) {
			k.Int(&c.Vocab, 50257, "vocab_size")
			k.Int(&c.Context, 1024, "n_positions", "max_position_embeddings")
			k.Int(&c.Width, 768, "n_embd", "hidden_size")
			k.Int(&c.Heads, 12, "n_head", "num_attention_heads")
			k.Int(&c.Blocks, 12, "n_layer", "num_hidden_layers")
			k.Int(&c.Inner, 4*c.Width, "n_inner")
			k.Float(&c.Epsilon, 1e-5, "layer_norm_epsilon")
			k.Activation(&c.Activation, "gelu_new", "activation_function")
			c.UnscaledAttention = !k.Bool(true, "scale_attn_weights")
			c.ScaleByBlock = k.Bool(false, "scale_attn_by_inverse_layer_idx")
			c.UntiedHead = !k.Bool(true, "tie_word_embeddings")
			k.Tokens(c, 50256, 50256)
		},

		GGUFArchitecture: "gpt2",
		// GGUF has no key for any switch. The converter writes n_ctx for the context and
		// 4 × n_embd for the MLP whatever their shapes, so those come from the tensors.
		GGUFConfig: func(k *GGUFKeys, c *arch.Config) {
			k.Int(&c.Width, "embedding_length")
			k.Int(&c.Heads, "attention.head_count")
			k.Int(&c.Blocks, "block_count")
			k.Rows(&c.Vocab, arch.Tokens)
			k.Rows(&c.Context, arch.Positions)
			k.Rows(&c.Inner, arch.Up)
			k.Float(&c.Epsilon, "attention.layer_norm_epsilon")
		},

		Prefix: "transformer.",
		Sources: [arch.Layers]Source{
			arch.Tokens: {Hub: Names{Matrix: "wte"}, GGUF: Names{Matrix: "token_embd"}},
			// pos_embd is the specification's name, which llama.cpp itself never used.
			arch.Positions: {Hub: Names{Matrix: "wpe"}, GGUF: Names{Matrix: "position_embd", Fallback: "pos_embd"}},
			arch.QKV: {
				Hub:  Names{Norm: "h.#.ln_1", Matrix: "h.#.attn.c_attn", Transform: Transposed},
				GGUF: Names{Norm: "blk.#.attn_norm", Matrix: "blk.#.attn_qkv"},
			},
			arch.Projection: {
				Hub:  Names{Matrix: "h.#.attn.c_proj", Transform: Transposed},
				GGUF: Names{Matrix: "blk.#.attn_output"},
			},
			arch.Up: {
				Hub:  Names{Norm: "h.#.ln_2", Matrix: "h.#.mlp.c_fc", Transform: Transposed},
				GGUF: Names{Norm: "blk.#.ffn_norm", Matrix: "blk.#.ffn_up"},
			},
			arch.Down: {
				Hub:  Names{Matrix: "h.#.mlp.c_proj", Transform: Transposed},
				GGUF: Names{Matrix: "blk.#.ffn_down"},
			},
			arch.LMHead: {
				Hub:  Names{Norm: "ln_f", Matrix: "lm_head", Fallback: "lm_head.decoder"},
				GGUF: Names{Norm: "output_norm", Matrix: "output"},
			},
		},
	}
}
