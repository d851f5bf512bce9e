package server

import (
	"strings"
	"unicode/utf8"
)

// validText makes tokens' bytes fit for JSON as transformers does, with one U+FFFD
// for a character that was cut short. encoding/json would write one for each byte.
func validText(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var valid strings.Builder
	for text != "" {
		r, size := firstCharacter(text)
		valid.WriteRune(r)
		text = text[size:]
	}
	return valid.String()
}

func firstCharacter(text string) (r rune, size int) {
	r, size = utf8.DecodeRuneInString(text)
	for size < len(text) && !utf8.FullRuneInString(text[:size+1]) {
		size++
	}
	return r, size
}

// A characterCount follows the validText of a text whose parts may end inside a
// character.
type characterCount struct {
	whole   int
	pending string
}

func (c *characterCount) add(part string) {
	for c.pending += part; utf8.FullRuneInString(c.pending); c.whole++ {
		_, size := firstCharacter(c.pending)
		c.pending = c.pending[size:]
	}
}
