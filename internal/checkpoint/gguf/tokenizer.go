package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/gptpipe/gptpipe/internal/text/tokenizer"
)

const tokenizerPrefix = "tokenizer.ggml."

// The values of token_type for tokens that are not part of the merged vocabulary.
const (
	tokenControl     = 3
	tokenUserDefined = 4
	tokenUnused      = 5
)

func setting[T any](c *Contents, key string) T {
	value, _ := c.Settings[tokenizerPrefix+key].(T)
	return value
}

// StartToken returns the id that begins a text, or -1.
func (c *Contents) StartToken() int { return c.marker("bos_token_id") }

// EndToken returns the id that ends a text, or -1.
func (c *Contents) EndToken() int { return c.marker("eos_token_id") }

func (c *Contents) marker(key string) int {
	if id, ok := c.Settings[tokenizerPrefix+key].(int64); ok {
		if id < 0 || id > maxArrayItems {
			return -1
		}
		return int(id)
	}
	return slices.Index(setting[[]string](c, "tokens"), "<|endoftext|>")
}

// Tokenizer returns the embedded tokenizer as a [tokenizer.Folder], or nil if
// there is none. If it is not GPT-2's kind, reading it fails with an
// [errors.ErrUnsupported] that names the kind.
func (c *Contents) Tokenizer() fs.FS {
	if len(setting[[]string](c, "tokens")) == 0 {
		return nil
	}
	return tokenizer.Folder(c.tokenizerArrays)
}

func (c *Contents) refuseOtherKinds() error {
	if kind := setting[string](c, "model"); kind != "gpt2" {
		return fmt.Errorf("%w: the GGUF file's tokenizer is %.40q, not GPT-2's byte-level BPE", errors.ErrUnsupported, kind)
	}
	// The names that llama.cpp gives to GPT-2's way of splitting words. Files from
	// before it recorded one have none.
	same := []string{"", "default", "gpt-2", "phi-2", "jina-es", "jina-de", "jina-v2-es", "jina-v2-de", "jina-v2-code", "roberta-bpe"}
	if splitter := setting[string](c, "pre"); !slices.Contains(same, splitter) {
		return fmt.Errorf("%w: the GGUF file's tokenizer has the pre-tokenizer %.40q, not GPT-2's", errors.ErrUnsupported, splitter)
	}
	return nil
}

func (c *Contents) tokenizerArrays() (*tokenizer.Arrays, error) {
	if err := c.refuseOtherKinds(); err != nil {
		return nil, err
	}
	tokens, types := setting[[]string](c, "tokens"), setting[[]int32](c, "token_type")
	kinds := make([]tokenizer.Kind, len(tokens))
	for id := range min(len(tokens), len(types)) {
		switch types[id] {
		case tokenControl:
			kinds[id] = tokenizer.Special
		case tokenUnused:
			kinds[id] = tokenizer.Padding
		case tokenUserDefined:
			kinds[id] = tokenizer.Added
			// Older converters mark the rows that pad a vocabulary by this name alone.
			if tokens[id] == fmt.Sprintf("[PAD%d]", id) {
				kinds[id] = tokenizer.Padding
			}
		}
	}
	return &tokenizer.Arrays{
		Tokens: tokens, Kinds: kinds, Merges: setting[[]string](c, "merges"),
		Start: c.StartToken(), End: c.EndToken(),
		PrefixSpace: setting[bool](c, "add_space_prefix"), AddStart: setting[bool](c, "add_bos_token"),
	}, nil
}
