package tokenizer

import (
	"context"
	"iter"
)

// A Piece is one token of a text.
type Piece struct {
	ID     int
	Offset int // of the token's first byte in the text
}

// Pieces yields the tokens of text, which need not be valid UTF-8, a word at a
// time. Spellings of special tokens stay plain text unless special is set. No
// token is put before or after the text; see [Tokenizer.Lead].
//
// It ends with an error if the vocabulary has no token for one of the text's bytes,
// or with ctx's soon after that has ended, even inside a word.
func (t *Tokenizer) Pieces(ctx context.Context, text string, special bool) iter.Seq2[Piece, error] {
	return func(yield func(Piece, error) bool) {
		e := encoder{Tokenizer: t, ctx: ctx, special: special, yield: yield}
		if len(text) >= minRememberedText {
			e.seen = make(map[string]span)
		}
		e.emit(text, 0, t.added[:])
	}
}

// Words repeat, so an encoder remembers their ids. The memory belongs to one
// call: it needs no lock, and starts afresh when it is full.
const (
	minRememberedText = 2 << 10
	maxRememberedIDs  = 1 << 17
)

// span is a half-open range of indices.
type span struct{ from, to int }

// encoder is the state of one pass over a text. Its emit methods report whether
// to go on.
type encoder struct {
	*Tokenizer
	ctx     context.Context
	steps   int
	special bool
	yield   func(Piece, error) bool

	ids  []int32         // of the words in seen, then of the latest word
	seen map[string]span // nil for a short text

	pairs tournament
}

// stepsPerCheck makes an encoder look at its context about every 0.1 ms.
const stepsPerCheck = 1 << 10

// step counts a small piece of work, such as a merge.
func (e *encoder) step() error {
	if e.steps++; e.steps%stepsPerCheck != 0 {
		return nil
	}
	return e.ctx.Err()
}

// proceed is step for the emit methods.
func (e *encoder) proceed() bool {
	err := e.step()
	if err != nil {
		e.yield(Piece{}, err)
	}
	return err == nil
}

// emit cuts out the tokens of each set in turn, from a text that begins at offset.
func (e *encoder) emit(text string, offset int, sets []addedSet) bool {
	if len(sets) == 0 {
		return e.emitWords(text, offset)
	}
	return sets[0].split(text, e.special, e.proceed, func(part span, id int) bool {
		if id == none {
			return e.emit(text[part.from:part.to], offset+part.from, sets[1:])
		}
		return e.yield(Piece{id, offset + part.from}, nil)
	})
}

func (e *encoder) emitWords(text string, start int) bool {
	offset := start
	if e.prefixSpace && text[0] != ' ' {
		text, offset = " "+text, start-1
	}
	for text != "" {
		word := text[:wordLength(text)]
		text = text[len(word):]
		ids, err := e.wordIDs(word)
		if err != nil {
			e.yield(Piece{}, err)
			return false
		}
		for _, id := range ids {
			if !e.proceed() || !e.yield(Piece{int(id), max(offset, start)}, nil) {
				return false
			}
			offset += len(e.tokens[id])
		}
	}
	return true
}

// wordIDs returns a word's ids, which are valid until the next call.
func (e *encoder) wordIDs(word string) ([]int32, error) {
	if earlier, ok := e.seen[word]; ok {
		return e.ids[earlier.from:earlier.to], nil
	}
	if e.seen == nil || len(e.ids) >= maxRememberedIDs {
		clear(e.seen)
		e.ids = e.ids[:0]
	}
	from := len(e.ids)
	if err := e.encodeWord(word); err != nil {
		return nil, err
	}
	if e.seen != nil {
		e.seen[word] = span{from, len(e.ids)}
	}
	return e.ids[from:], nil
}
