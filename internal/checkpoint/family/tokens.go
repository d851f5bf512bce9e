package family

import (
	"slices"

	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
)

const startKey, endKey = "bos_token_id", "eos_token_id"

// Tokens reads the ids that begin and end a text, of a model whose vocabulary is known. A
// default of -1 means none.
func (k *Keys) Tokens(c *arch.Config, start, end int) {
	k.endTokens = k.ids(endKey, end, c.Vocab)
	c.StartToken, c.EndToken = firstOf(k.ids(startKey, start, c.Vocab)), firstOf(k.endTokens)
}

// ids reads an id or a list of them.
func (k *Keys) ids(key string, absent, vocab int) []int {
	ids := []int{absent}
	if raw := k.values[key]; len(raw) > 0 && (raw[0] == '[' || raw[0] == 'n') {
		k.read(&ids, key)
	} else {
		k.read(&ids[0], key)
	}
	return usable(vocab, ids...)
}

// ReadGenerationConfig reads a generation_config.json, whose ids replace the model's.
func (m *Model) ReadGenerationConfig(data []byte) error {
	k, err := newKeys(data)
	if err != nil {
		return err
	}
	c := &m.Config
	if ids := k.ids(startKey, -1, c.Vocab); len(ids) > 0 {
		c.StartToken = ids[0]
	}
	if ids := k.ids(endKey, -1, c.Vocab); len(ids) > 0 {
		c.EndToken, m.EndTokens = ids[0], ids
	}
	return k.err
}

// usable returns the ids that the vocabulary has, each once: a model with a vocabulary of
// its own often keeps its base model's.
func usable(vocab int, ids ...int) []int {
	seen := make(map[int]bool)
	return slices.DeleteFunc(ids, func(id int) bool {
		repeated := seen[id]
		seen[id] = true
		return repeated || id < 0 || id >= vocab
	})
}

// firstOf returns the first id, or -1.
func firstOf(ids []int) int {
	if len(ids) == 0 {
		return -1
	}
	return ids[0]
}
