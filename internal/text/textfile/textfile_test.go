package textfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

func utf16Of(t testing.TB, text string, order unicode.Endianness, mark unicode.BOMPolicy) string {
	t.Helper()
	data, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestDecode(t *testing.T) {
	const saved, plain = "café 🌳\r\n\r\nend\ufffd", "café 🌳\n\nend\ufffd"
	for name, test := range map[string]struct{ data, want string }{
		"empty":                {"", ""},
		"CRLF":                 {saved, plain},
		"a byte-order mark":    {"\ufeff" + saved, plain},
		"UTF-16LE":             {utf16Of(t, saved, unicode.LittleEndian, unicode.UseBOM), plain},
		"UTF-16BE":             {utf16Of(t, saved, unicode.BigEndian, unicode.UseBOM), plain},
		"only a mark":          {"\xff\xfe", ""},
		"a mark further on":    {"a\ufeffb", "a\ufeffb"},
		"a CR alone and a NUL": {"a\rb\x00c", "a\rb\x00c"},
	} {
		if got, err := Decode(test.data); err != nil || got != test.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}

func TestDecodeRefusesWithTheCause(t *testing.T) {
	for data, want := range map[string]string{
		"ok\ncaf\xe9 au lait":       "offset 6 (0xe9, line 2)",
		"\ufeffa\xf0\x9f":           "offset 4",
		"\xff\xfea\x00b":            "cut short at byte offset 4",
		"\xff\xfea\x00\x3c\xd8":     "offset 4 (half of a surrogate pair)",
		"\xff\xfe\x00\x00a\x00\x00": "UTF-32",
		utf16Of(t, "plain words", unicode.LittleEndian, unicode.IgnoreBOM): "UTF-16 without a byte-order mark",
		utf16Of(t, "plain words", unicode.BigEndian, unicode.IgnoreBOM):    "UTF-16 without a byte-order mark",
	} {
		if _, err := Decode(data); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--raw") {
			t.Errorf("%q gave %v, want %q and a hint", data, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"a\r\nb", "\xff\xfea\x00", "\xfe\xff\xd8\x3c\xdf\x33", "\xef\xbb\xbf\xe9"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data string) {
		if text, err := Decode(data); err == nil && !utf8.ValidString(text) {
			t.Errorf("%q became %q", data, text)
		}
		if !utf8.ValidString(data) || strings.HasPrefix(data, "\x00") || data == "" {
			return
		}
		got, err := Decode(utf16Of(t, data, unicode.LittleEndian, unicode.UseBOM))
		if err != nil || got != strings.ReplaceAll(data, "\r\n", "\n") {
			t.Errorf("%q as UTF-16 became %q, %v", data, got, err)
		}
	})
}

func TestLinesKeepTheirNumbers(t *testing.T) {
	for text, want := range map[string][]string{
		"":         nil,
		"\n":       {"1:"},
		"a\n\nb":   {"1:a", "2:", "3:b"},
		"a\r\rb\r": {"1:a", "2:", "3:b"},
		"a\rb\nc":  {"1:a\rb", "2:c"},
		"a\nb\n\n": {"1:a", "2:b", "3:"},
	} {
		var got []string
		for number, line := range Lines(text) {
			got = append(got, fmt.Sprintf("%d:%s", number, line))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func TestAFileOverTheLimitIsRefusedUnread(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "large"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := file.Truncate(MaxBytes + 1); err != nil {
		t.Fatal(err)
	}
	_, err = ReadRaw(file)
	if offset, _ := file.Seek(0, io.SeekCurrent); !errors.Is(err, errTooLarge) || offset != 0 {
		t.Errorf("got %v after %d bytes", err, offset)
	}
}
