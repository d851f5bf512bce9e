package tokenizer_test

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/gptpipe/gptpipe/internal/checkpoint/gguf"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
	"github.com/gptpipe/gptpipe/internal/text/tokenizer"
)

var kindsPath = flag.String("kinds", "testdata/kinds", "output of scripts/fixtures/tokenizer_kinds.py")

// answer is a line of cases.jsonl. The first has only Lead.
type answer struct {
	Lead []int

	Text    string
	Plain   []int
	Special []int   // nil if the same as Plain
	Decoded *string // from Special; nil if the same as Text
	Offsets []int   // of the characters that Special's tokens start in; nil if not comparable
	Words   []int   // lengths in bytes; nil for SentencePiece
}

// sources returns each form in which a folder has its tokenizer.
func sources(t *testing.T, folder string) map[string]fs.FS {
	t.Helper()
	found := map[string]fs.FS{"tokenizer.json": os.DirFS(folder)}
	data, err := os.ReadFile(filepath.Join(folder, "tokenizer.gguf"))
	if os.IsNotExist(err) {
		return found
	}
	contents, err := gguf.Read(weights.FromBytes(data))
	if err != nil {
		t.Fatal(err)
	}
	// Behind a wrapper, Load sees only the files, as any other reader does.
	found["GGUF"], found["GGUF as files"] = contents.Tokenizer(), struct{ fs.FS }{contents.Tokenizer()}
	return found
}

func TestEveryKindEqualsTheLibrary(t *testing.T) {
	folders, err := os.ReadDir(*kindsPath)
	if err != nil || len(folders) == 0 {
		t.Fatalf("no folders in %s: %v", *kindsPath, err)
	}
	for _, entry := range folders {
		t.Run(entry.Name(), func(t *testing.T) {
			folder := filepath.Join(*kindsPath, entry.Name())
			answers := tokenizer.ReadLines[answer](t, filepath.Join(folder, "cases.jsonl"))
			for name, files := range sources(t, folder) {
				t.Run(name, func(t *testing.T) { compareAll(t, files, answers[0].Lead, answers[1:]) })
			}
		})
	}
}

func compareAll(t *testing.T, files fs.FS, lead []int, answers []answer) {
	t.Helper()
	loaded, err := tokenizer.Load(files)
	if err != nil {
		t.Fatal(err)
	}
	if id, ok := loaded.Lead(); ok != (len(lead) > 0) || ok && id != lead[0] {
		t.Errorf("Lead() = %d, %t; want %v", id, ok, lead)
	}
	size, wrong := 0, 0
	for _, a := range answers {
		if size += len(a.Text); !a.compare(t, loaded) {
			if wrong++; wrong == 5 {
				t.FailNow()
			}
		}
	}
	t.Logf("%d texts, %d bytes", len(answers), size)
}

func (a answer) compare(t *testing.T, loaded *tokenizer.Tokenizer) bool {
	t.Helper()
	if a.Special == nil {
		a.Special = a.Plain
	}
	if a.Decoded == nil {
		a.Decoded = &a.Text
	}
	plain, _ := encode(t, loaded, a.Text, false)
	special, offsets := encode(t, loaded, a.Text, true)
	return same(t, a.Text, "ids", plain, a.Plain) &&
		same(t, a.Text, "ids with special tokens", special, a.Special) &&
		same(t, a.Text, "decoded characters", []rune(loaded.Decode(special)), []rune(*a.Decoded)) &&
		(a.Offsets == nil || same(t, a.Text, "offsets", offsets, a.Offsets)) &&
		(a.Words == nil || same(t, a.Text, "words", loaded.WordLengths(t, a.Text), a.Words))
}

// encode returns a text's ids, and the offsets of the characters that they start in.
func encode(t *testing.T, loaded *tokenizer.Tokenizer, text string, special bool) (ids, offsets []int) {
	t.Helper()
	for piece, err := range loaded.Pieces(t.Context(), text, special) {
		if err != nil {
			t.Fatal(err)
		}
		for !utf8.RuneStart(text[piece.Offset]) {
			piece.Offset--
		}
		ids, offsets = append(ids, piece.ID), append(offsets, piece.Offset)
	}
	return ids, offsets
}

func same[T comparable](t *testing.T, text, what string, got, want []T) bool {
	t.Helper()
	if slices.Equal(got, want) {
		return true
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Errorf("%+.80q: from index %d, the %s are %v, want %v", text, at, what, got[at:min(at+9, len(got))], want[at:min(at+9, len(want))])
	return false
}
