package tokenizer

import (
	"math"
	"slices"
)

// description is a tokenizer as its files give it, whatever their form.
type description struct {
	vocabulary  map[string]int // by spelling
	merges      []spelledMerge // by rank
	added       []addedToken   // in the order that gives them their ids
	prefixSpace bool

	start, end, lead string // contents of tokens, or ""
}

// A vocabulary spells each byte as a visible character: itself where Latin-1
// prints it, and otherwise the next one from U+0100 on.
const spellingRunes = 256 + 68

// byteOfRune inverts that spelling, with none for a rune that spells no byte.
func byteOfRune() (table [spellingRunes]int) {
	standIn := 256
	for b := range 256 {
		if '!' <= b && b <= '~' || b >= '¡' && b != '\u00ad' {
			table[b] = b
		} else {
			table[b], table[standIn] = none, b
			standIn++
		}
	}
	return table
}

// unspell returns a token's bytes. A token outside the spelling is its own text.
func unspell(spelling string, table *[spellingRunes]int) string {
	bytes := make([]byte, 0, 32)
	for _, r := range spelling {
		if r >= spellingRunes || table[r] == none {
			return spelling
		}
		bytes = append(bytes, byte(table[r]))
	}
	return string(bytes)
}

func (d *description) build() (*Tokenizer, error) {
	t := &Tokenizer{prefixSpace: d.prefixSpace, maxTokenBytes: 1}
	for _, step := range []func(*Tokenizer) error{d.buildTokens, d.buildMerges, d.buildAdded} {
		if err := step(t); err != nil {
			return nil, err
		}
	}
	t.start, t.end, t.lead = d.idOf(d.start), d.idOf(d.end), d.idOf(d.lead)
	for _, token := range t.tokens {
		t.maxTokenBytes = max(t.maxTokenBytes, len(token))
	}
	if slices.ContainsFunc(d.added, func(a addedToken) bool { return a.StripLeft || a.StripRight }) {
		t.maxTokenBytes = math.MaxInt32
	}
	return t, nil
}

func (d *description) idOf(spelling string) int {
	if id, ok := d.vocabulary[spelling]; ok && spelling != "" {
		return id
	}
	return none
}

func (d *description) buildTokens(t *Tokenizer) error {
	if len(d.vocabulary) == 0 {
		return corrupt("the vocabulary is empty")
	}
	// Ids may have gaps, but not so many that a small file needs much memory.
	size, limit := 0, 2*len(d.vocabulary)+1<<16
	for spelling, id := range d.vocabulary {
		if id < 0 || id >= limit {
			return corrupt("token %.40q has id %d in a vocabulary of %d", spelling, id, len(d.vocabulary))
		}
		size = max(size, id+1)
	}

	table := byteOfRune()
	t.tokens = make([]string, size)
	for spelling, id := range d.vocabulary {
		if t.tokens[id] != "" && spelling != "" {
			return corrupt("two tokens have id %d", id)
		}
		t.tokens[id] += unspell(spelling, &table)
	}
	for r, b := range table {
		if b != none {
			t.byteIDs[b] = int32(d.idOf(string(rune(r))))
		}
	}
	return nil
}

func (d *description) buildMerges(t *Tokenizer) error {
	t.ranks, t.merged = make(map[pair]int32, len(d.merges)), make([]int32, len(d.merges))
	for rank, m := range d.merges {
		left, right, both := d.idOf(m[0]), d.idOf(m[1]), d.idOf(m[0]+m[1])
		if min(left, right, both) == none {
			return corrupt("merge %d, %.40q + %.40q, has a token that the vocabulary lacks", rank+1, m[0], m[1])
		}
		t.ranks[pair{int32(left), int32(right)}], t.merged[rank] = int32(rank), int32(both)
	}
	return nil
}

// buildAdded numbers added tokens as the tokenizers library does: one that the
// vocabulary spells keeps that id, and any other takes the next, whatever id its
// file declares.
func (d *description) buildAdded(t *Tokenizer) (err error) {
	byID := make(map[int]addedToken)
	for _, token := range d.added {
		if token.Content == "" {
			continue
		}
		if token.ID = d.idOf(token.Content); token.ID == none {
			token.ID = len(t.tokens)
			d.vocabulary[token.Content] = token.ID
			t.tokens = append(t.tokens, token.Content)
		}
		byID[token.ID] = token
	}
	var first, second []addedToken
	for _, token := range byID {
		if token.Normalized {
			second = append(second, token)
		} else {
			first = append(first, token)
		}
	}
	if t.added[0], err = newAddedSet(first); err != nil {
		return err
	}
	t.added[1], err = newAddedSet(second)
	return err
}
