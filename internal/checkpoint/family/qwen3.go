package family

import "github.com/gptpipe/gptpipe/internal/checkpoint/arch"

// qwen3 follows Qwen3Config and Qwen3ForCausalLM in transformers, and llama.cpp's
// converter.
func qwen3() *Family {
	return &Family{
		ModelType: "qwen3",
		Config: func(k *Keys, c *arch.Config) {
			qwenKeys(k, c, 128)
			c.QKNorm = true
			c.NoQKVBias = !k.Bool(false, "attention_bias")
			c.NoProjectionBias = c.NoQKVBias
		},

		GGUFArchitecture: "qwen3",
		GGUFConfig: func(k *GGUFKeys, c *arch.Config) {
			llamaGGUFKeys(k, c)
			c.QKNorm = true
		},

		Prefix:  "model.",
		Sources: llamaSources(RotaryHalves),
	}
}
