package model

import (
	"github.com/gptpipe/gptpipe/internal/checkpoint/gguf"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

const (
	ggufEmbedding = "token_embd.weight"
	ggufPositions = "position_embd.weight"
	ggufHead      = "output.weight"
)

// loadGGUF reads the layout that llama.cpp's converter writes.
func (c *Checkpoint) loadGGUF(file *weights.File) error {
	contents, err := gguf.Read(file)
	if err != nil {
		return err
	}
	tensors := catalog(contents.Tensors)
	// The specification's name, which llama.cpp itself never used.
	if entry, ok := tensors["pos_embd.weight"]; ok {
		tensors[ggufPositions] = entry
	}
	if c.config, err = ggufConfig(contents); err != nil {
		return err
	}
	// Older converters write a tied head a second time.
	if _, ok := tensors[ggufHead]; ok {
		if c.config.UntiedHead, err = tensors.differ(ggufEmbedding, ggufHead, c.config); err != nil {
			return err
		}
	}
	if tokenizer := contents.Tokenizer(); tokenizer != nil {
		c.files = tokenizer
	}
	return c.bind(func(p parameter) (values, error) { return tensors.matrix(p.ggufName, p) })
}

// ggufConfig takes sizes from the tensors where it can, because the converter
// writes n_ctx for the context and 4 × n_embd for the MLP whatever their shapes.
// The format has no key for any switch, so all are as in OpenAI's models.
func ggufConfig(contents *gguf.Contents) (Config, error) {
	if architecture, _ := contents.Settings["general.architecture"].(string); architecture != "gpt2" {
		return Config{}, weights.Unsupported("general.architecture is %.60q; only gpt2 is supported", architecture)
	}
	if parts, _ := contents.Settings["split.count"].(int64); parts > 1 {
		return Config{}, weights.Unsupported("the model is split into %d GGUF files; join them with llama-gguf-split --merge", parts)
	}
	var c Config
	for _, size := range []struct {
		into *int
		key  string
	}{{&c.Width, "gpt2.embedding_length"}, {&c.Heads, "gpt2.attention.head_count"}, {&c.Blocks, "gpt2.block_count"}} {
		n, _ := contents.Settings[size.key].(int64)
		if n < 1 || n > maxSize {
			return Config{}, weights.Invalid("%s is missing, or is not a number from 1 to %d", size.key, maxSize)
		}
		*size.into = int(n)
	}
	for _, size := range []struct {
		into   *int
		tensor string
	}{{&c.Vocab, ggufEmbedding}, {&c.Context, ggufPositions}, {&c.Inner, "blk.0.ffn_up.weight"}} {
		shape := contents.Tensors[size.tensor].Shape
		if len(shape) != 2 || shape[0] > maxSize {
			return Config{}, weights.Invalid("tensor %s is missing, or is not a matrix of up to %d rows", size.tensor, maxSize)
		}
		*size.into = int(shape[0])
	}
	const epsilonKey = "gpt2.attention.layer_norm_epsilon"
	epsilon, ok := contents.Settings[epsilonKey].(float64)
	if !ok {
		return Config{}, weights.Invalid("%s is missing, or is not a floating-point number", epsilonKey)
	}
	c.Epsilon = epsilon
	c.StartToken, c.EndToken = usableToken(c.Vocab, contents.StartToken()), usableToken(c.Vocab, contents.EndToken())
	return c, c.validate()
}
