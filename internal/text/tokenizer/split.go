package tokenizer

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// class is what GPT-2's pattern can tell about a character.
type class uint8

const (
	other class = iota
	letter
	number
	space
)

// wordLength returns the bytes in the first word of a text that is not empty. It
// is GPT-2's pattern, whose look-ahead Go's regexp cannot express:
//
//	's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
func wordLength(text string) int {
	if text[0] == '\'' {
		for _, contraction := range [...]string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"} {
			if strings.HasPrefix(text, contraction) {
				return len(contraction)
			}
		}
	}
	start := 0
	if text[0] == ' ' && len(text) > 1 {
		start = 1
	}
	if kind, _ := firstClass(text[start:]); kind != space {
		return start + runLength(text[start:], kind)
	}

	// White space before more text leaves its last character to the next word.
	length := runLength(text, space)
	if _, last := utf8.DecodeLastRuneInString(text[:length]); length < len(text) && length > last {
		return length - last
	}
	return length
}

// runLength returns the bytes at the start of text whose characters are of one class.
func runLength(text string, kind class) int {
	length := 0
	for length < len(text) {
		next, size := firstClass(text[length:])
		if next != kind {
			break
		}
		length += size
	}
	return length
}

// firstClass returns the class and size of the first character. A byte that is
// not UTF-8 counts as punctuation.
func firstClass(text string) (class, int) {
	switch b := text[0]; {
	case 'a' <= b|0x20 && b|0x20 <= 'z':
		return letter, 1
	case '0' <= b && b <= '9':
		return number, 1
	case b == ' ' || '\t' <= b && b <= '\r':
		return space, 1
	case b < utf8.RuneSelf:
		return other, 1
	}
	r, size := utf8.DecodeRuneInString(text)
	return classOf(r), size
}

func classOf(r rune) class {
	after, _ := slices.BinarySearch(classRuns[:], uint32(r+1)<<4)
	return class(classRuns[after-1] & 0xf)
}

func isSpace(r rune) bool { return classOf(r) == space }
