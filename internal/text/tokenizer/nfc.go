package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// Package norm supplies the data for NFC, but cannot be given a whole text: it puts
// U+034F into a run of more than 30 combining marks, and it knows newer characters than
// the tokenizers library, which leaves alone all that came after this version of Unicode.
const nfcVersion = "9.0.0"

// maxSequenceBytes bounds a character with its combining marks, which must be sorted.
const maxSequenceBytes = 64 << 10

// nextNFC returns the first segment of a text: some that is in NFC already, or else one
// character with all that may combine with it.
func nextNFC(text string) (segment, error) {
	// The error only says why the span ends.
	if size, _ := norm.NFC.SpanString(text[:min(len(text), maxUnchangedBytes)], len(text) <= maxUnchangedBytes); size > 0 {
		return segment{size: size}, nil
	}
	size, known := firstKnown(text)
	if !known {
		return segment{size: size}, nil
	}
	for size < len(text) {
		next, known := firstKnown(text[size:])
		if !known || norm.NFC.PropertiesString(text[size:]).BoundaryBefore() {
			break
		}
		if size += next; size > maxSequenceBytes {
			return segment{}, fmt.Errorf("a run of combining marks is over the tokenizer's limit of %d KiB", maxSequenceBytes>>10)
		}
	}
	if composed := compose(decompose(text[:size])); composed != text[:size] {
		return segment{size, composed}, nil
	}
	return segment{size: size}, nil
}

// firstKnown returns the size of the first character, and whether nfcVersion has it.
func firstKnown(text string) (size int, known bool) {
	r, size := utf8.DecodeRuneInString(text)
	return size, r != utf8.RuneError && unicode.Is(rangetable.Assigned(nfcVersion), r)
}

// A combiner is a character with its canonical combining class, which is 0 for a starter.
type combiner struct {
	char  rune
	class uint8
}

// decompose returns a text's canonical decomposition, in canonical order.
func decompose(text string) []combiner {
	chars := make([]combiner, 0, len(text))
	for _, whole := range text {
		for _, part := range norm.NFD.String(string(whole)) {
			chars = append(chars, combiner{part, norm.NFD.PropertiesString(string(part)).CCC()})
		}
	}
	for from, to := 0, 0; to <= len(chars); to++ {
		if to == len(chars) || chars[to].class == 0 {
			slices.SortStableFunc(chars[from:to], func(a, b combiner) int { return cmp.Compare(a.class, b.class) })
			from = to + 1
		}
	}
	return chars
}

// compose is the canonical composition algorithm of the Unicode Standard, section 3.11.
func compose(chars []combiner) string {
	out, starter, lastClass := make([]rune, 0, len(chars)), none, uint8(0)
	for _, c := range chars {
		if starter != none && (starter == len(out)-1 || lastClass < c.class) {
			both := norm.NFC.String(string([]rune{out[starter], c.char}))
			if composite, size := utf8.DecodeRuneInString(both); size == len(both) {
				out[starter] = composite
				continue
			}
		}
		if c.class == 0 {
			starter = len(out)
		}
		out, lastClass = append(out, c.char), c.class
	}
	return string(out)
}
