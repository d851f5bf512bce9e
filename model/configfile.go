package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

const (
	configFile   = "config.json"
	maxJSONBytes = 4 << 20
)

// readJSONFile returns a small file as UTF-8 with no byte-order mark.
func readJSONFile(fsys fs.FS, name string) ([]byte, error) {
	file, err := weights.Open(fsys, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if file.Size() > maxJSONBytes {
		return nil, weights.Invalid("%s has %d bytes, and the limit is 4 MiB", name, file.Size())
	}
	data, err := file.Bytes(name, 0, file.Size())
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(data, []byte(lfsPointer)) {
		return nil, errLFS(name)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, weights.Invalid("%s: %w", name, err)
	}
	return data, nil
}

func readConfig(fsys fs.FS) (Config, error) {
	data, err := readJSONFile(fsys, configFile)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, fmt.Errorf("the weights need the model's %s beside them: %w", configFile, err)
	}
	if err != nil {
		return Config{}, err
	}
	config, err := parseConfig(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", configFile, err)
	}
	return config, nil
}

// declaredWeights returns the file that config.json names in place of the usual
// ones, if any. Faults in config.json are left for readConfig to report.
func declaredWeights(fsys fs.FS) (name string) {
	var s settings
	if data, err := readJSONFile(fsys, configFile); err == nil && json.Unmarshal(data, &s.keys) == nil {
		s.read(&name, "transformers_weights")
	}
	return name
}

// settings is the contents of config.json. It is a map because keys are
// case-sensitive, which encoding/json's struct fields are not.
type settings struct {
	keys map[string]json.RawMessage
	err  error // about the first key of the wrong type
}

// read stores the value of each key that is present and not null; the last wins.
func (s *settings) read(value any, keys ...string) {
	for _, key := range keys {
		if raw, ok := s.keys[key]; ok && s.err == nil && json.Unmarshal(raw, value) != nil {
			s.err = weights.Invalid("%s cannot be %.60s", key, bytes.Join(bytes.Fields(raw), nil))
		}
	}
}

// parseConfig follows GPT2Config in transformers: its defaults and its aliases.
func parseConfig(data []byte) (Config, error) {
	var s settings
	if err := json.Unmarshal(data, &s.keys); err != nil {
		return Config{}, weights.Invalid("it is not a JSON object: %w", err)
	}
	if err := s.refuseVariants(); err != nil {
		return Config{}, err
	}
	c := Config{Vocab: 50257, Context: 1024, Width: 768, Heads: 12, Blocks: 12, Epsilon: 1e-5}
	s.read(&c.Vocab, "vocab_size")
	s.read(&c.Context, "n_positions", "max_position_embeddings")
	s.read(&c.Width, "n_embd", "hidden_size")
	s.read(&c.Heads, "n_head", "num_attention_heads")
	s.read(&c.Blocks, "n_layer", "num_hidden_layers")
	c.Inner = 4 * c.Width
	s.read(&c.Inner, "n_inner")
	s.read(&c.Epsilon, "layer_norm_epsilon")
	c.UnscaledAttention = !s.flag("scale_attn_weights", true)
	c.ScaleByBlock = s.flag("scale_attn_by_inverse_layer_idx", false)
	c.UntiedHead = !s.flag("tie_word_embeddings", true)
	c.StartToken, c.EndToken = s.token("bos_token_id", c.Vocab), s.token("eos_token_id", c.Vocab)
	activation := "gelu_new"
	s.read(&activation, "activation_function")
	if s.err != nil {
		return Config{}, s.err
	}
	switch activation {
	case "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_accurate":
		c.Activation = GELUTanh
	case "gelu", "gelu_python":
		c.Activation = GELUErf
	case "relu":
		c.Activation = ReLU
	case "silu", "swish":
		c.Activation = SiLU
	default:
		return Config{}, weights.Unsupported("activation_function is %.60q; the forms of gelu, relu and silu are supported", activation)
	}
	return c, c.validate()
}

// flag reads a switch. Python takes null for false.
func (s *settings) flag(key string, absent bool) (on bool) {
	if _, ok := s.keys[key]; !ok {
		return absent
	}
	s.read(&on, key)
	return on
}

// token reads an id, or the first usable one of a list. It is -1 if there is
// none: models with a vocabulary of their own often keep GPT-2's 50256.
func (s *settings) token(key string, vocab int) int {
	ids := []int{50256}
	if raw := s.keys[key]; len(raw) > 0 && (raw[0] == '[' || raw[0] == 'n') {
		s.read(&ids, key)
	} else {
		s.read(&ids[0], key)
	}
	return usableToken(vocab, ids...)
}

// usableToken returns the first id that the vocabulary has, or -1.
func usableToken(vocab int, ids ...int) int {
	if i := slices.IndexFunc(ids, func(id int) bool { return id >= 0 && id < vocab }); i >= 0 {
		return ids[i]
	}
	return -1
}

// refuseVariants names any key that makes the model something other than GPT-2.
//
// add_cross_attention is not one: with no encoder, transformers skips those layers.
func (s *settings) refuseVariants() error {
	kind := "gpt2" // the oldest files do not say
	var pruned map[string][]int
	var classes, quantization map[string]json.RawMessage
	s.read(&kind, "model_type")
	if kind != "gpt2" {
		return weights.Unsupported("model_type is %.60q; only gpt2 is supported", kind)
	}
	s.read(&pruned, "pruned_heads")
	s.read(&classes, "auto_map")
	s.read(&quantization, "quantization_config")
	for _, heads := range pruned {
		if len(heads) > 0 {
			return weights.Unsupported("pruned_heads removes attention heads; use the model from before pruning")
		}
	}
	switch {
	case classes["AutoModel"] != nil || classes["AutoModelForCausalLM"] != nil:
		return weights.Unsupported("auto_map says that the model runs its own Python code; if that is plain GPT-2, remove the key")
	case len(quantization) > 0:
		return weights.Unsupported("quantization_config marks weights quantised by another library; " +
			"use the original model, and choose int8 weights")
	case !s.flag("is_causal", true):
		return weights.Unsupported("is_causal is false; only causal attention is supported")
	}
	return s.err
}
