// Package textfile reads text as people's editors and shells save it.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the size of the largest text.
const MaxBytes = 256 << 20

var errTooLarge = fmt.Errorf("larger than the limit of %d MiB for one text: split it", MaxBytes>>20)

// hint ends every refusal of an encoding.
const hint = "save it as UTF-8, name its encoding with --encoding (such as windows-1252 or utf-16le), " +
	"or pass --raw to take the bytes as they are"

// ReadRaw returns all of r, unchanged. A file that is too large is refused
// before it is read.
func ReadRaw(r io.Reader) (string, error) {
	var text strings.Builder
	if file, ok := r.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			if info.Size() > MaxBytes {
				return "", errTooLarge
			}
			text.Grow(int(info.Size()))
		}
	}
	if _, err := io.Copy(&text, io.LimitReader(r, MaxBytes+1)); err != nil {
		return "", err
	}
	if text.Len() > MaxBytes {
		return "", errTooLarge
	}
	return text.String(), nil
}

// Encoding returns the encoding that has a name in the WHATWG Encoding Standard.
func Encoding(name string) (encoding.Encoding, error) {
	e, err := htmlindex.Get(name)
	if err != nil {
		return nil, errors.New("give a name from the WHATWG Encoding Standard, such as " +
			"windows-1252, latin1, macintosh, utf-16le, utf-16be, shift_jis or gbk")
	}
	return e, nil
}

// Decode turns the bytes of a file into UTF-8, and CRLF into LF. A byte-order
// mark gives the encoding, and is dropped. Without one the encoding is unmarked,
// or UTF-8 if that is nil. A result that is not text is refused, since it would
// be scored as if the user had written it.
func Decode(data string, unmarked encoding.Encoding) (string, error) {
	if unmarked == nil {
		unmarked = encoding.Nop
	}
	text, _, err := transform.String(unicode.BOMOverride(unmarked.NewDecoder()), data)
	if err == nil {
		err = check(text, data, unmarked)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, hint)
	}
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

// check says why the text that was decoded from data cannot be used.
func check(text, data string, unmarked encoding.Encoding) error {
	line := func(offset int) int { return 1 + strings.Count(text[:offset], "\n") }
	if fullOfControls(text) {
		return errors.New("too many NULs or other control bytes for text, as in UTF-16 without a byte-order mark, or UTF-32")
	}
	if at := firstInvalid(text); at >= 0 {
		// Only UTF-8 reaches here undecoded, so the lengths differ by its mark.
		return fmt.Errorf("invalid UTF-8 at byte offset %d (0x%02x, line %d)", at+len(data)-len(text), text[at], line(at))
	}
	if at := strings.IndexRune(text, utf8.RuneError); at >= 0 && !encodesTo(text, data, unmarked) {
		return fmt.Errorf("bytes that are damaged, or not in the file's encoding, on or after line %d", line(at))
	}
	return nil
}

// fullOfControls reports whether more than a quarter of the bytes are below tab.
// A stray one is harmless, but UTF-16 and UTF-32 of most alphabets are full of
// them and may still be valid UTF-8.
func fullOfControls(text string) bool {
	controls := 0
	for i := range len(text) {
		if text[i] < '\t' {
			controls++
		}
	}
	return controls > max(1, len(text)/4)
}

// firstInvalid returns the offset of the first byte that is not UTF-8, or -1.
func firstInvalid(text string) int {
	if utf8.ValidString(text) {
		return -1
	}
	for at, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[at:], "\ufffd") {
			return at
		}
	}
	return -1
}

// encodesTo reports whether data is exactly text in one of the encodings that
// Decode reads. Decoders report no damage but put U+FFFD in its place, and this
// tells that from a U+FFFD which the file really holds.
func encodesTo(text, data string, unmarked encoding.Encoding) bool {
	return slices.ContainsFunc([]encoding.Encoding{
		unmarked, unicode.UTF8BOM,
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	}, func(e encoding.Encoding) bool {
		encoded, err := e.NewEncoder().String(text)
		return err == nil && encoded == data
	})
}

// Lines yields each line without its LF, and its number from 1. Empty lines are
// lines; the end of the text after a last LF is not. A text with no LF at all is
// split at CR, which some spreadsheets on a Mac still write.
func Lines(text string) iter.Seq2[int, string] {
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(text) {
			number++
			if !yield(number, strings.TrimSuffix(line, "\n")) {
				return
			}
		}
	}
}
