package tokenizer

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// A splitter is one step of a pre-tokenizer. It works on each part that the step
// before it made, and the parts of the last step are the words.
type splitter uint8

const (
	byGPT2Pattern splitter = iota
	byLlama3Pattern
	byQwen2Pattern
	aroundEachDigit
	aroundDigitRuns
	beforeEachSpace
	// beforeUnmergedSpace cuts only where no merge could join the two sides. It changes
	// no id, and spares SentencePiece from taking a whole text as one word.
	beforeUnmergedSpace

	// These cut nothing, but put a space before a part that does not start with one.
	addSpace
	addMetaspace
	addFirstMetaspace // only at the start of the text
)

// The regular expressions that have a scanner here. Go's regexp cannot express their look-ahead.
const (
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwen2Pattern  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// partLength returns the bytes in the first part of a text that is not empty.
func (t *Tokenizer) partLength(by splitter, text string) int {
	switch by {
	case byGPT2Pattern:
		return scanGPT2(text)
	case byLlama3Pattern:
		return scanLlama3(text, 3)
	case byQwen2Pattern:
		return scanLlama3(text, 1)
	case aroundEachDigit, aroundDigitRuns:
		return scanDigits(text, by == aroundEachDigit)
	case beforeEachSpace:
		return scanToSpace(text, &[256]bool{})
	default:
		return scanToSpace(text, &t.mergesWithSpace)
	}
}

// class is what the patterns can tell about a character.
type class uint8

const (
	other class = iota
	letter
	number
	space
)

// scanGPT2 returns the length of gpt2Pattern's match at the start of a text.
func scanGPT2(text string) int {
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
	return spacesLength(text, runLength(text, space))
}

// spacesLength is `\s+(?!\S)|\s+` for a text that starts with so many bytes of white
// space. Before more text, they leave their last character to the next word.
func spacesLength(text string, length int) int {
	if _, last := utf8.DecodeLastRuneInString(text[:length]); length < len(text) && length > last {
		return length - last
	}
	return length
}

// scanLlama3 is scanGPT2 for llama3Pattern, or with one digit for qwen2Pattern.
func scanLlama3(text string, maxDigits int) int {
	if text[0] == '\'' {
		// The long s folds to s, and has two bytes.
		for _, contraction := range [...]string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'\u017f"} {
			if strings.EqualFold(text[:min(len(text), len(contraction))], contraction) {
				return len(contraction)
			}
		}
	}
	kind, size := firstClass(text)
	if kind == number {
		for digits := 1; digits < maxDigits && size < len(text); digits++ {
			next, more := firstClass(text[size:])
			if next != number {
				break
			}
			size += more
		}
		return size
	}
	if text[0] != '\r' && text[0] != '\n' {
		if letters := runLength(text[size:], letter); letters > 0 || kind == letter {
			return size + letters
		}
	}
	if kind == other || text[0] == ' ' {
		if others := runLength(text[size:], other); others > 0 || kind == other {
			return len(text) - len(strings.TrimLeft(text[size+others:], "\r\n"))
		}
	}
	length := runLength(text, space)
	if lineEnd := strings.LastIndexAny(text[:length], "\r\n"); lineEnd >= 0 {
		return lineEnd + 1
	}
	return spacesLength(text, length)
}

// scanDigits returns the length of the digits that a text starts with, or of all before its first.
func scanDigits(text string, individual bool) int {
	first, size := utf8.DecodeRuneInString(text)
	digits := isDigit(first)
	if digits && individual {
		return size
	}
	for at, r := range text {
		if isDigit(r) != digits {
			return at
		}
	}
	return len(text)
}

// isDigit is Rust's char::is_numeric, which has the numbers that Unicode 17.0 added.
func isDigit(r rune) bool {
	if r < utf8.RuneSelf {
		return '0' <= r && r <= '9'
	}
	return classOf(r) == number || 0x11de0 <= r && r <= 0x11de9 || 0x16ff4 <= r && r <= 0x16ff6
}

// scanToSpace returns the position of the next space or metaspace, past those that
// follow a byte in the given set.
func scanToSpace(text string, unlessAfter *[256]bool) int {
	for at := 1; at < len(text); at++ {
		if !startsWithSpace(text[at:]) {
			continue
		}
		before := text[at-1]
		if strings.HasSuffix(text[:at], metaspace) {
			before = ' '
		}
		if !unlessAfter[before] {
			return at
		}
	}
	return len(text)
}

func startsWithSpace(text string) bool { return text[0] == ' ' || strings.HasPrefix(text, metaspace) }

// runLength returns the bytes at the start of text whose characters are of one class.
func runLength(text string, kind class) int {
	length := 0
	for length < len(text) {
		if kind == letter && isASCIILetter(text[length]) { // most of a text, and worth sparing a call
			length++
			continue
		}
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
	case isASCIILetter(b):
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

func isASCIILetter(b byte) bool { return 'a' <= b|0x20 && b|0x20 <= 'z' }

func classOf(r rune) class {
	after, _ := slices.BinarySearch(classRuns[:], uint32(r+1)<<4)
	return class(classRuns[after-1] & 0xf)
}
