package server

import (
	"encoding/json"
	"io"
	"iter"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A jsonWriter writes JSON through a buffer of bounded size. encoding/json builds
// each value whole, and one choice may be megabytes, or one string half a gigabyte.
// After an error it writes nothing more, so a caller may check once.
type jsonWriter struct {
	to     io.Writer
	buffer []byte
	err    error
}

// marshal returns the JSON of a small value, of a type that always has one.
func marshal(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n")
}

// send empties the buffer.
func (w *jsonWriter) send() error {
	if w.err == nil && len(w.buffer) > 0 {
		_, w.err = w.to.Write(w.buffer)
	}
	w.buffer = w.buffer[:0]
	return w.err
}

func (w *jsonWriter) sendIfFull() {
	if len(w.buffer) >= maxWriteBytes {
		_ = w.send()
	}
}

// raw writes a short text that is JSON already.
func (w *jsonWriter) raw(text string) {
	w.sendIfFull()
	w.buffer = append(w.buffer, text...)
}

// integer, number and str write some raw text, such as a key, and then a value.
func (w *jsonWriter) integer(before string, n int) {
	w.raw(before)
	w.buffer = strconv.AppendInt(w.buffer, int64(n), 10)
}

// number writes a finite number as encoding/json does.
func (w *jsonWriter) number(before string, x float32) {
	w.raw(before)
	if size := float32(math.Abs(float64(x))); size == 0 || size >= 1e-6 && size < 1e21 {
		w.buffer = strconv.AppendFloat(w.buffer, float64(x), 'f', -1, 32)
		return
	}
	w.buffer = strconv.AppendFloat(w.buffer, float64(x), 'e', -1, 32)
	if n := len(w.buffer); w.buffer[n-2] == '0' { // e-07 is written e-7
		w.buffer = append(w.buffer[:n-2], w.buffer[n-1])
	}
}

func (w *jsonWriter) str(before, text string) {
	var decoder characterDecoder
	w.raw(before)
	w.raw(`"`)
	decoder.add(text, w.character)
	w.endString(&decoder)
}

// text writes one string from parts that may end inside a character.
func (w *jsonWriter) text(before string, parts iter.Seq[string]) {
	var decoder characterDecoder
	w.raw(before)
	w.raw(`"`)
	for part := range parts {
		if decoder.add(part, w.character); w.err != nil {
			return
		}
	}
	w.endString(&decoder)
}

func (w *jsonWriter) endString(decoder *characterDecoder) {
	if decoder.pending != "" {
		w.character(utf8.RuneError)
	}
	w.raw(`"`)
}

func (w *jsonWriter) character(r rune) {
	const hex, letters = "0123456789abcdef", "btn.fr"
	w.sendIfFull()
	switch {
	case r == '"' || r == '\\':
		w.buffer = append(w.buffer, '\\', byte(r))
	case r >= ' ' && r != '\u2028' && r != '\u2029': // some clients split a stream's lines at those two
		w.buffer = utf8.AppendRune(w.buffer, r)
	case r >= '\b' && r <= '\r' && r != '\v':
		w.buffer = append(w.buffer, '\\', letters[r-'\b'])
	default:
		w.buffer = append(w.buffer, '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
	}
}

// list writes some raw text, and then a list of what entry writes for each index.
func (w *jsonWriter) list(before string, length int, entry func(index int)) {
	w.raw(before)
	w.raw("[")
	for index := 0; index < length && w.err == nil; index++ {
		w.comma(index)
		entry(index)
	}
	w.raw("]")
}

// comma goes before each entry of a list or an object.
func (w *jsonWriter) comma(index int) {
	if index > 0 {
		w.raw(",")
	}
}
