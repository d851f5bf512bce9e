package family

import "github.com/gptpipe/gptpipe/internal/checkpoint/arch"

// qwen2 follows Qwen2Config and Qwen2ForCausalLM in transformers, and llama.cpp's
// converter. Qwen2.5 is of this family too.
func qwen2() *Family {
	return &Family{
		ModelType: "qwen2",
		Config: func(k *Keys, c *arch.Config) {
			qwenKeys(k, c, 0)
			c.NoQKVBias = false
		},

		GGUFArchitecture: "qwen2",
		GGUFConfig:       llamaGGUFKeys,

		Prefix:  "model.",
		Sources: llamaSources(RotaryHalves),
	}
}

// qwenKeys reads the keys that Qwen2 and Qwen3 share, given the default of head_dim.
func qwenKeys(k *Keys, c *arch.Config, headWidth int) {
	llamaKeys(k, c, arch.Config{Vocab: 151936, Context: 32768, Inner: 22016, KVHeads: 32, HeadWidth: headWidth, StartToken: -1, EndToken: -1})
	if k.Bool(false, "use_sliding_window") {
		k.OptionalInt(&c.Window.Size, 4096, "sliding_window")
		k.Int(&c.Window.FirstBlock, 28, "max_window_layers")
	}
	k.LayerTypes(c)
}
