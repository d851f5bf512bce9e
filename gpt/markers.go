package gpt

import (
	"slices"

	"go.uber.org/zap"
)

// settleTokens decides the start and end tokens, given the checkpoint's end tokens.
//
// A fine-tune often has tokens of its own in its tokenizer, and still its base model's in
// its config. So the tokenizer's start token is used, and its end token ends a sample
// too. A token that the tokenizer has only by default serves where the config has none.
func (m *Model) settleTokens(ends []int, log *zap.Logger) {
	if t, c := m.tokenizer, &m.config; t != nil {
		namesStart, namesEnd := t.NamesMarkers()
		if id, ok := t.StartOfText(); ok && id < c.Vocab && id != c.StartToken && (namesStart || c.StartToken < 0) {
			if c.StartToken >= 0 {
				log.Warn("the tokenizer and the config differ on the start token; the tokenizer's is used",
					zap.Int("tokenizer", id), zap.Int("config", c.StartToken))
			}
			c.StartToken = id
		}
		if id, ok := t.EndOfText(); ok && id < c.Vocab && !slices.Contains(ends, id) && (namesEnd || len(ends) == 0) {
			if len(ends) > 0 {
				log.Warn("the tokenizer and the config differ on the end token; each ends a sample",
					zap.Int("tokenizer", id), zap.Ints("config", ends))
			}
			c.EndToken, ends = id, append(ends, id)
		}
	}
	ids := make([]int32, len(ends))
	for i, id := range ends {
		ids[i] = int32(id)
	}
	m.endTokens = &ids
}
