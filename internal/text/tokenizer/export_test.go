package tokenizer

// This file serves kinds_test.go, which is outside the package because it imports gguf.

import "testing"

func ReadLines[T any](t testing.TB, path string) []T { return readLines[T](t, path) }

func (t *Tokenizer) Decode(ids []int) string { return t.decode(ids) }

// WordLengths returns the lengths of the words that a byte-level tokenizer splits a text into.
func (t *Tokenizer) WordLengths(test testing.TB, text string) (lengths []int) {
	text, _, err := t.normalizer.apply(text, func() error { return nil })
	if err != nil {
		test.Fatal(err)
	}
	var split func(text string, splitters []splitter)
	split = func(text string, splitters []splitter) {
		for text != "" {
			length := len(text)
			switch {
			case len(splitters) == 0:
				lengths = append(lengths, length)
			case splitters[0] != addSpace:
				length = t.partLength(splitters[0], text)
				split(text[:length], splitters[1:])
			case text[0] == ' ':
				split(text, splitters[1:])
			default:
				split(" "+text, splitters[1:])
			}
			text = text[length:]
		}
	}
	split(text, t.splitters)
	return lengths
}
