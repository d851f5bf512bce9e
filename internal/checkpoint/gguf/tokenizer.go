package gguf

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"testing/fstest"
)

const tokenizerPrefix = "tokenizer.ggml."

// The kinds of token that are not part of the merged vocabulary.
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

// Tokenizer returns the embedded tokenizer as vocab.json, merges.txt and
// tokenizer_config.json, or nil if there is none. If it is not GPT-2's kind,
// opening any file fails with an [errors.ErrUnsupported] that names the kind.
func (c *Contents) Tokenizer() fs.FS {
	if len(setting[[]string](c, "tokens")) == 0 {
		return nil
	}
	// Written on first use, so that it can overlap the loading of the weights.
	return lazyFS(sync.OnceValues(c.writeTokenizer))
}

type lazyFS func() (fs.FS, error)

func (l lazyFS) Open(name string) (fs.File, error) {
	files, err := l()
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return files.Open(name)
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

func (c *Contents) writeTokenizer() (fs.FS, error) {
	if err := c.refuseOtherKinds(); err != nil {
		return nil, err
	}
	tokens, kinds := setting[[]string](c, "tokens"), setting[[]int32](c, "token_type")
	vocabulary, added := make(map[string]int, len(tokens)), make(map[int]any)
	for id, token := range tokens {
		var kind int32
		if id < len(kinds) {
			kind = kinds[id]
		}
		// Older converters mark the rows that pad a vocabulary by this name alone.
		if kind == tokenUnused || kind == tokenUserDefined && token == fmt.Sprintf("[PAD%d]", id) {
			continue
		}
		vocabulary[token] = id
		if special := kind == tokenControl; special || kind == tokenUserDefined {
			added[id] = map[string]any{"content": token, "special": special, "normalized": !special}
		}
	}
	config := map[string]any{
		"tokenizer_class":      "GPT2Tokenizer",
		"added_tokens_decoder": added,
		"add_prefix_space":     setting[bool](c, "add_space_prefix"),
		"add_bos_token":        setting[bool](c, "add_bos_token"),
	}
	for role, id := range map[string]int{"bos_token": c.StartToken(), "eos_token": c.EndToken()} {
		if id >= 0 && id < len(tokens) && vocabulary[tokens[id]] == id {
			config[role] = tokens[id]
		}
	}
	vocabularyJSON, vocabularyErr := json.Marshal(vocabulary)
	configJSON, configErr := json.Marshal(config)
	return fstest.MapFS{
		"vocab.json":            {Data: vocabularyJSON},
		"merges.txt":            {Data: []byte("#version: 0.2\n" + strings.Join(setting[[]string](c, "merges"), "\n") + "\n")},
		"tokenizer_config.json": {Data: configJSON},
	}, errors.Join(vocabularyErr, configErr)
}
