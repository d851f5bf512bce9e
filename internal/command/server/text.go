package server

import "unicode/utf8"

// A characterDecoder reads tokens' bytes as transformers does, with one U+FFFD for
// a character that was cut short. Ranging over a string would give one for each byte.
type characterDecoder struct {
	count   int    // characters so far
	pending string // the start of one more
}

// add takes the next part of a text, and calls emit, if it is not nil, with each
// character that is now complete.
func (d *characterDecoder) add(part string, emit func(rune)) {
	text := d.pending + part
	for ; utf8.FullRuneInString(text); d.count++ {
		r, size := utf8.DecodeRuneInString(text)
		for r == utf8.RuneError && size < len(text) && !utf8.FullRuneInString(text[:size+1]) {
			size++
		}
		if text = text[size:]; emit != nil {
			emit(r)
		}
	}
	d.pending = text
}
