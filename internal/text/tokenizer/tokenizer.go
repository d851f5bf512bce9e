// Package tokenizer is GPT-2's byte-level tokenizer, with the same ids as the Hugging
// Face tokenizers library.
//
// Encoding has three steps: added tokens are cut out (added.go), the rest is
// split into words (split.go), and each word's bytes are merged (merge.go).
package tokenizer

// none stands for an id or a position that does not exist.
const none = -1

// A Tokenizer turns text into ids and back. It never changes once loaded, so it
// is safe for concurrent use.
type Tokenizer struct {
	tokens      []string       // the bytes of each id
	byteIDs     [256]int32     // none where the vocabulary lacks the byte
	ranks       map[pair]int32 // of the pairs that merge
	merged      []int32        // the id that the merge of each rank makes
	added       [2]addedSet    // matched in this order
	prefixSpace bool

	start, end, lead int
	maxTokenBytes    int
}

// Token returns the bytes of one id, or "" for an id that has no token, such as
// one that pads a model's vocabulary.
func (t *Tokenizer) Token(id int) string {
	if id < 0 || id >= len(t.tokens) {
		return ""
	}
	return t.tokens[id]
}

// Size returns one more than the highest id.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// StartOfText returns the start token, if the tokenizer has one.
func (t *Tokenizer) StartOfText() (id int, ok bool) { return t.start, t.start != none }

// EndOfText returns the end token, if the tokenizer has one.
func (t *Tokenizer) EndOfText() (id int, ok bool) { return t.end, t.end != none }

// Lead returns the token that transformers puts before every prompt, if any.
// GPT-2 itself has none.
func (t *Tokenizer) Lead() (id int, ok bool) { return t.lead, t.lead != none }

// MaxTokenBytes bounds the text that one token can stand for, so that a text far
// too long can be refused without being encoded. It is at least 1.
func (t *Tokenizer) MaxTokenBytes() int { return t.maxTokenBytes }
