package server

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func written(write func(*jsonWriter)) string {
	var text strings.Builder
	w := jsonWriter{to: &text}
	write(&w)
	_ = w.send()
	return text.String()
}

// validText returns tokens' bytes as a client reads them.
func validText(text string) (read string) {
	_ = json.Unmarshal([]byte(written(func(w *jsonWriter) { w.str("", text) })), &read)
	return read
}

func TestCutCharactersAreReplacedAsPythonDoes(t *testing.T) {
	for text, want := range map[string]string{
		"a\xf0\x9f\x98b": "a\uFFFDb", "\xf0\x9f": "\uFFFD", "\x80\x80é": "\uFFFD\uFFFDé", "\xed\xa0\x80": "\uFFFD\uFFFD\uFFFD",
	} {
		if got := validText(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func FuzzWriterEqualsEncodingJSON(f *testing.F) {
	var ascii []byte
	for b := range byte(utf8.RuneSelf) {
		ascii = append(ascii, b)
	}
	for _, x := range []float32{0, -9999, 1e-6, -9.9e-7, 1.5e-10, 1e21, 1e20, -1.0 / 3} {
		f.Add(string(ascii)+"é\u2028\u2029\uFFFD你😀", x)
	}
	f.Add("a\xf0\x9f\x98b\xe4\xbd", float32(1))
	f.Fuzz(func(t *testing.T, text string, x float32) {
		whole := written(func(w *jsonWriter) { w.str("", text) })
		if !json.Valid([]byte(whole)) || !utf8.ValidString(whole) || utf8.ValidString(text) && whole != marshal(text) {
			t.Errorf("%q is written as %s", text, whole)
		}
		var bytes []string
		for i := range len(text) {
			bytes = append(bytes, text[i:i+1])
		}
		if got := written(func(w *jsonWriter) { w.text("", slices.Values(bytes)) }); got != whole {
			t.Errorf("a byte at a time, %s is written as %s", whole, got)
		}
		if !math.IsNaN(float64(x)) && !math.IsInf(float64(x), 0) {
			if got := written(func(w *jsonWriter) { w.number("", x) }); got != marshal(x) {
				t.Errorf("%s is written as %s", marshal(x), got)
			}
		}
	})
}
