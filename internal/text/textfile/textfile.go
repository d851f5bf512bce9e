// Package textfile reads text as people's editors and shells save it.
package textfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// MaxBytes is the size of the largest text.
const MaxBytes = 256 << 20

var errTooLarge = fmt.Errorf("larger than the limit of %d MiB for one text: split it", MaxBytes>>20)

// hint ends every refusal of an encoding.
const hint = "save it as UTF-8, or pass --raw to take the bytes as they are"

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

// Decode turns the bytes of a file into UTF-8. It drops a byte-order mark,
// decodes UTF-16 that has one, and turns CRLF into LF. It refuses any other
// encoding, since a guess would be scored as if it were the user's text.
func Decode(data string) (string, error) {
	var text string
	var err error
	switch {
	case strings.HasPrefix(data, "\xff\xfe\x00\x00"), strings.HasPrefix(data, "\x00\x00\xfe\xff"):
		err = errors.New("UTF-32 is not supported")
	case strings.HasPrefix(data, "\xff\xfe"):
		text, err = fromUTF16(data, binary.LittleEndian)
	case strings.HasPrefix(data, "\xfe\xff"):
		text, err = fromUTF16(data, binary.BigEndian)
	case unmarkedUTF16(data):
		err = errors.New("every other byte is zero, as in UTF-16 without a byte-order mark")
	default:
		text, err = strings.TrimPrefix(data, "\ufeff"), checkUTF8(data)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, hint)
	}
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

func checkUTF8(data string) error {
	if utf8.ValidString(data) {
		return nil
	}
	offset := 0
	for {
		r, size := utf8.DecodeRuneInString(data[offset:])
		if r == utf8.RuneError && size == 1 {
			line := 1 + strings.Count(data[:offset], "\n")
			return fmt.Errorf("invalid UTF-8 at byte offset %d (0x%02x, line %d), perhaps Windows-1252 or Latin-1",
				offset, data[offset], line)
		}
		offset += size
	}
}

// fromUTF16 decodes what follows the mark. The decoder in x/text would put
// U+FFFD in place of damage, and not say where.
func fromUTF16(data string, order binary.ByteOrder) (string, error) {
	if len(data)%2 != 0 {
		return "", fmt.Errorf("UTF-16 cut short at byte offset %d", len(data)-1)
	}
	units := []byte(data)
	var text strings.Builder
	text.Grow(len(units) / 2)
	for offset := 2; offset < len(units); offset += 2 {
		r := rune(order.Uint16(units[offset:]))
		if utf16.IsSurrogate(r) {
			var low rune
			if offset+2 < len(units) {
				low = rune(order.Uint16(units[offset+2:]))
			}
			if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
				return "", fmt.Errorf("invalid UTF-16 at byte offset %d (half of a surrogate pair)", offset)
			}
			offset += 2
		}
		text.WriteRune(r)
	}
	return text.String(), nil
}

// unmarkedUTF16 reports whether most pairs of bytes at the start have their one
// zero on the same side. Such a file may well be valid UTF-8, but is not text.
func unmarkedUTF16(data string) bool {
	pairs := min(len(data)/2, 512)
	var left, right int
	for i := range pairs {
		switch first, second := data[2*i], data[2*i+1]; {
		case first == 0 && second != 0:
			left++
		case first != 0 && second == 0:
			right++
		}
	}
	return len(data)%2 == 0 && pairs >= 2 && 2*max(left, right) > pairs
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
