package tokenizer

import (
	"encoding/json"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/internal/testing/testenv"
)

var corpusPath = flag.String("corpus", "testdata/gpt2.jsonl", "output of scripts/fixtures/tokenizer_corpus.py")

// textCase is a text with the reference's answers.
type textCase struct {
	Text    string
	Words   []int // lengths in bytes
	Plain   []int
	Special []int // nil if the same as Plain
}

func readLines[T any](t testing.TB, path string) []T {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var values []T
	for line := range strings.Lines(string(data)) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			t.Fatal(err)
		}
		values = append(values, value)
	}
	if len(values) == 0 {
		t.Fatalf("%s is empty", path)
	}
	return values
}

func (c textCase) check(t *testing.T, tokenizer *Tokenizer) {
	t.Helper()
	if c.Special == nil {
		c.Special = c.Plain
	}
	for special, want := range map[bool][]int{false: c.Plain, true: c.Special} {
		if got, err := tokenizer.encode(c.Text, special); err != nil || !slices.Equal(got, want) {
			t.Errorf("Encode(%.80q, %t) = %v, %v; want %v", c.Text, special, got[:min(len(got), 80)], err, want[:min(len(want), 80)])
		}
	}
}

func loadGPT2(t testing.TB) *Tokenizer {
	t.Helper()
	tokenizer, err := Load(os.DirFS(testenv.Model(t, "openai-community/gpt2")))
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer
}

// Ids alone would miss a wrong split wherever GPT-2 has no merge across it.
func TestWordsEqualTheReference(t *testing.T) {
	for _, c := range readLines[textCase](t, *corpusPath) {
		var got []int
		for rest := c.Text; rest != ""; rest = rest[got[len(got)-1]:] {
			got = append(got, scanGPT2(rest))
		}
		if !slices.Equal(got, c.Words) {
			t.Errorf("%+.80q splits into lengths %v, want %v", c.Text, got, c.Words)
		}
	}
}

func TestGPT2EqualsTheReference(t *testing.T) {
	tokenizer, cases, size := loadGPT2(t), readLines[textCase](t, *corpusPath), 0
	for _, c := range cases {
		c.check(t, tokenizer)
		if got := tokenizer.decode(c.Plain); got != c.Text {
			t.Errorf("Decode = %.80q, want %.80q", got, c.Text)
		}
		size += len(c.Text)
	}
	t.Logf("%d texts, %d bytes", len(cases), size)
}

func BenchmarkLoad(b *testing.B) {
	files := os.DirFS(testenv.Model(b, "openai-community/gpt2"))
	for b.Loop() {
		if _, err := Load(files); err != nil {
			b.Fatal(err)
		}
	}
}

func benchmarkEncode(b *testing.B, texts ...string) {
	tokenizer := loadGPT2(b)
	b.SetBytes(int64(len(strings.Join(texts, ""))))
	for b.Loop() {
		for _, text := range texts {
			if _, err := tokenizer.encode(text, false); err != nil {
				b.Fatal(err)
			}
		}
	}
}

func BenchmarkEncodeCorpus(b *testing.B) {
	var texts []string
	for _, c := range readLines[textCase](b, *corpusPath) {
		texts = append(texts, c.Text)
	}
	benchmarkEncode(b, texts...)
}

// Near-linear time shows as a rate that barely falls with the length.
func BenchmarkEncodeOneWord(b *testing.B) {
	b.Run("30,000", func(b *testing.B) { benchmarkEncode(b, strings.Repeat("=", 30_000)) })
	b.Run("300,000", func(b *testing.B) { benchmarkEncode(b, strings.Repeat("=", 300_000)) })
}
