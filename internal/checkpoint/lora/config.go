// Package lora reads the LoRA adapters that peft saves, and adds them to a model's weights.
package lora

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"

	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
	"github.com/gptpipe/gptpipe/internal/text/pyjson"
)

// ConfigFile holds an adapter's settings.
const ConfigFile = "adapter_config.json"

// WeightFiles lists the names of an adapter's weights, best first.
func WeightFiles() []string { return []string{"adapter_model.safetensors", "adapter_model.bin"} }

// Config is the part of [ConfigFile] that counts once an adapter is trained. Which modules
// it changes, and at what rank, is read from its tensors.
type Config struct {
	Base     string `json:"base_model_name_or_path"`
	Revision string `json:"revision"` // of Base

	Kind           string             `json:"peft_type"`
	Alpha          float64            `json:"lora_alpha"`
	AlphaPattern   map[string]float64 `json:"alpha_pattern"`
	RankStabilised bool               `json:"use_rslora"`
	Initialisation any                `json:"init_lora_weights"`

	patterns []pattern // of AlphaPattern
}

type pattern struct {
	modules *regexp.Regexp
	alpha   float64
}

const maxPatterns = 1 << 12

// ParseConfig reads a [ConfigFile]. It names any key with which peft would compute
// something other than a sum of matrices.
func ParseConfig(data []byte) (*Config, error) {
	c := &Config{Alpha: 8}
	var keys map[string]json.RawMessage
	if err := pyjson.Unmarshal(data, &keys); err != nil {
		return nil, weights.Invalid("it is not a JSON object: %w", err)
	}
	if err := pyjson.Unmarshal(data, c); err != nil {
		return nil, weights.Invalid("%w", err)
	}
	const advice = "merge the adapter with peft's merge_and_unload(), and save that"
	if c.Kind != "LORA" {
		return nil, weights.Unsupported("peft_type is %.40q, and only LORA is supported; %s", c.Kind, advice)
	}
	// The others change the base model's weights each time that peft loads the adapter.
	if !slices.Contains([]string{"<nil>", "true", "false", "gaussian", "eva", "orthogonal"}, fmt.Sprint(c.Initialisation)) {
		return nil, weights.Unsupported("init_lora_weights is %.40q; %s", fmt.Sprint(c.Initialisation), advice)
	}
	for _, key := range []string{
		"alora_invocation_tokens", "arrow_config", "ensure_weight_tying", "kasa_config", "layer_replication", "lora_bias",
		"monteclora_config", "target_parameters", "trainable_token_indices", "use_bdlora", "use_qalora",
	} {
		if !slices.Contains([]string{"", "null", "false", "[]", "{}"}, string(keys[key])) {
			return nil, weights.Unsupported("%s is set; %s", key, advice)
		}
	}
	return c, c.compilePatterns()
}

// compilePatterns keeps them in sorted order, which is how peft saves them.
func (c *Config) compilePatterns() error {
	for _, key := range slices.Sorted(maps.Keys(c.AlphaPattern)) {
		if len(c.patterns) == maxPatterns || len(key) > 1<<10 {
			return weights.Invalid("alpha_pattern may have %d keys of up to 1 KiB", maxPatterns)
		}
		modules, err := regexp.Compile(`^(.*\.)?(` + key + `)$`)
		if err != nil {
			return weights.Unsupported("alpha_pattern: %w", err)
		}
		c.patterns = append(c.patterns, pattern{modules, c.AlphaPattern[key]})
	}
	return nil
}

// scale returns the factor of a module's update.
func (c *Config) scale(module string, rank int) float64 {
	alpha := c.Alpha
	if i := slices.IndexFunc(c.patterns, func(p pattern) bool { return p.modules.MatchString(module) }); i >= 0 {
		alpha = c.patterns[i].alpha
	}
	if c.RankStabilised {
		return alpha / math.Sqrt(float64(rank))
	}
	return alpha / float64(rank)
}

// A NeedsBase is the error for an adapter that is opened as a model. It wraps
// [weights.ErrUnsupported].
type NeedsBase struct{ *Config }

func (e NeedsBase) Error() string {
	return fmt.Sprintf("%v: it is a LoRA adapter for the model %.200q; open that model, and merge the adapter into it",
		weights.ErrUnsupported, e.Base)
}

func (e NeedsBase) Unwrap() error { return weights.ErrUnsupported }
