package model

import (
	"errors"
	"strings"
	"testing"
)

// The expected values are those of GPT2Config in transformers.
func TestParseConfig(t *testing.T) {
	for keys, change := range map[string]func(*Config){
		``: func(*Config) {},
		`"n_ctx": 7, "N_EMBD": 12, "n_inner": null, "pruned_heads": {}`:  func(*Config) {},
		`"add_cross_attention": true, "reorder_and_upcast_attn": true`:   func(*Config) {},
		`"auto_map": {"AutoTokenizer": ["a.B", null]}`:                   func(*Config) {},
		`"n_embd": 12, "hidden_size": 24`:                                func(c *Config) { c.Width, c.Inner = 24, 96 },
		`"num_hidden_layers": 2, "num_attention_heads": 3, "n_inner": 5`: func(c *Config) { c.Blocks, c.Heads, c.Inner = 2, 3, 5 },
		`"max_position_embeddings": 2048, "layer_norm_epsilon": 0`:       func(c *Config) { c.Context, c.Epsilon = 2048, 0 },
		`"activation_function": "gelu_python"`:                           func(c *Config) { c.Activation = GELUErf },
		`"activation_function": "swish"`:                                 func(c *Config) { c.Activation = SiLU },
		`"scale_attn_weights": null, "tie_word_embeddings": false`:       func(c *Config) { c.UnscaledAttention, c.UntiedHead = true, true },
		`"bos_token_id": null, "eos_token_id": 0`:                        func(c *Config) { c.StartToken, c.EndToken = -1, 0 },
		`"bos_token_id": -7, "eos_token_id": [60000, 5, 6]`:              func(c *Config) { c.StartToken, c.EndToken = -1, 5 },
		`"vocab_size": 50256`:                                            func(c *Config) { c.Vocab, c.StartToken, c.EndToken = 50256, -1, -1 },
	} {
		want := Config{Vocab: 50257, Context: 1024, Width: 768, Heads: 12, Blocks: 12, Inner: 3072, Epsilon: 1e-5, StartToken: 50256, EndToken: 50256}
		change(&want)
		if got, err := parseConfig([]byte("{" + keys + "}")); err != nil || got != want {
			t.Errorf("{%s} gives %+v, error %v; want %+v", keys, got, err, want)
		}
	}
}

func TestParseConfigRefusesAKeyByName(t *testing.T) {
	for setting, kind := range map[string]error{
		`"model_type": "gpt_neo"`:                     ErrUnsupported,
		`"activation_function": "quick_gelu"`:         ErrUnsupported,
		`"pruned_heads": {"1": [0]}`:                  ErrUnsupported,
		`"auto_map": {"AutoModelForCausalLM": "a.B"}`: ErrUnsupported,
		`"quantization_config": {"bits": 4}`:          ErrUnsupported,
		`"is_causal": false`:                          ErrUnsupported,
		`"scale_attn_weights": "false"`:               ErrInvalid,
		`"n_embd": 768.5`:                             ErrInvalid,
		`"n_embd": 4611686018427387904`:               ErrInvalid,
		`"n_head": 7`:                                 ErrInvalid,
		`"n_layer": 0`:                                ErrInvalid,
		`"n_inner": -1`:                               ErrInvalid,
		`"layer_norm_epsilon": -1`:                    ErrInvalid,
		`"eos_token_id": "</s>"`:                      ErrInvalid,
	} {
		key := strings.Split(setting, `"`)[1]
		if _, err := parseConfig([]byte("{" + setting + "}")); !errors.Is(err, kind) || !strings.Contains(err.Error(), key) {
			t.Errorf("{%s}: error %v; want %v that names the key", setting, err, kind)
		}
	}
}
