package family

import (
	"errors"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// The expected values are those of GPT2Config in transformers.
func TestParseConfig(t *testing.T) {
	for keys, change := range map[string]func(*arch.Config){
		``: func(*arch.Config) {},
		`"n_ctx": 7, "N_EMBD": 12, "n_inner": null, "pruned_heads": {}`:  func(*arch.Config) {},
		`"add_cross_attention": true, "reorder_and_upcast_attn": true`:   func(*arch.Config) {},
		`"auto_map": {"AutoTokenizer": ["a.B", null]}`:                   func(*arch.Config) {},
		`"n_embd": 12, "hidden_size": 24`:                                func(c *arch.Config) { c.Width, c.Inner = 24, 96 },
		`"num_hidden_layers": 2, "num_attention_heads": 3, "n_inner": 5`: func(c *arch.Config) { c.Blocks, c.Heads, c.Inner = 2, 3, 5 },
		`"max_position_embeddings": 2048, "layer_norm_epsilon": 0`:       func(c *arch.Config) { c.Context, c.Epsilon = 2048, 0 },
		`"activation_function": "gelu_python"`:                           func(c *arch.Config) { c.Activation = arch.GELUErf },
		`"activation_function": "swish"`:                                 func(c *arch.Config) { c.Activation = arch.SiLU },
		`"scale_attn_weights": null, "tie_word_embeddings": false`:       func(c *arch.Config) { c.UnscaledAttention, c.UntiedHead = true, true },
		`"bos_token_id": null, "eos_token_id": 0`:                        func(c *arch.Config) { c.StartToken, c.EndToken = -1, 0 },
		`"bos_token_id": -7, "eos_token_id": [60000, 5, 6]`:              func(c *arch.Config) { c.StartToken, c.EndToken = -1, 5 },
		`"vocab_size": 50256`:                                            func(c *arch.Config) { c.Vocab, c.StartToken, c.EndToken = 50256, -1, -1 },
	} {
		want := arch.Config{Vocab: 50257, Context: 1024, Width: 768, Heads: 12, Blocks: 12, Inner: 3072, Epsilon: 1e-5, StartToken: 50256, EndToken: 50256}
		change(&want)
		if got, err := ParseConfig([]byte("{" + keys + "}")); err != nil || got.Config != want {
			t.Errorf("{%s} gives %+v, error %v; want %+v", keys, got, err, want)
		}
	}
}

func TestParseConfigRefusesAKeyByName(t *testing.T) {
	for setting, kind := range map[string]error{
		`"model_type": "gptj"`:                        weights.ErrUnsupported,
		`"activation_function": "quick_gelu"`:         weights.ErrUnsupported,
		`"pruned_heads": {"1": [0]}`:                  weights.ErrUnsupported,
		`"auto_map": {"AutoModelForCausalLM": "a.B"}`: weights.ErrUnsupported,
		`"quantization_config": {"bits": 4}`:          weights.ErrUnsupported,
		`"is_causal": false`:                          weights.ErrUnsupported,
		`"scale_attn_weights": "false"`:               weights.ErrInvalid,
		`"n_embd": 768.5`:                             weights.ErrInvalid,
		`"n_embd": 4611686018427387904`:               weights.ErrInvalid,
		`"n_head": 7`:                                 weights.ErrInvalid,
		`"n_layer": 0`:                                weights.ErrInvalid,
		`"n_inner": -1`:                               weights.ErrInvalid,
		`"layer_norm_epsilon": -1`:                    weights.ErrInvalid,
		`"eos_token_id": "</s>"`:                      weights.ErrInvalid,
	} {
		key := strings.Split(setting, `"`)[1]
		if _, err := ParseConfig([]byte("{" + setting + "}")); !errors.Is(err, kind) || !strings.Contains(err.Error(), key) {
			t.Errorf("{%s}: error %v; want %v that names the key", setting, err, kind)
		}
	}
}
