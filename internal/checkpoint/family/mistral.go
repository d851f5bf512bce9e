package family

import "github.com/gptpipe/gptpipe/internal/checkpoint/arch"

// mistral follows MistralConfig and MistralForCausalLM in transformers. In GGUF it is
// of the architecture llama.
func mistral() *Family {
	return &Family{
		ModelType: "mistral",
		Config: func(k *Keys, c *arch.Config) {
			llamaKeys(k, c, arch.Config{Vocab: 32000, Context: 131072, Inner: 14336, KVHeads: 8, StartToken: 1, EndToken: 2})
			k.OptionalInt(&c.Window.Size, 4096, "sliding_window")
			k.LayerTypes(c)
		},

		Prefix:  "model.",
		Sources: llamaSources(0),
	}
}
