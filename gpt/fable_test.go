package gpt_test

import (
	"encoding/json"
	"errors"
	"iter"
	"math"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"go.uber.org/goleak"

	"github.com/gptpipe/gptpipe/gpt"
	"github.com/gptpipe/gptpipe/model"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The tests use a tiny model that knows one story by heart.
// scripts/fixtures/make_fable_model.py trains it and records transformers' answers.
const (
	fableDir     = "testdata/fable"
	fableContext = 64
	fableEnd     = 316
	opening      = "Once upon a time"
)

type expectedScore struct {
	LogProb, Entropy float32
	Rank             int
}

type answers struct {
	Story       string
	StoryTokens []int32
	StoryScores []expectedScore // from the second token to end-of-text
	Mean, Last  []float32

	Text       string // longer than the context
	TextTokens []int32
	Windows    []struct {
		Stride     int
		StartToken bool
		Scores     []expectedScore
	}
}

func transformersAnswers(t testing.TB) answers {
	t.Helper()
	data, err := os.ReadFile("testdata/fable.json")
	check(t, err)
	var a answers
	check(t, json.Unmarshal(data, &a))
	return a
}

// exact changes options to what the expected values hold for.
func exact(options gpt.Options) *gpt.Options {
	options.Device, options.Weights, options.Threads = "cpu", gpt.F32, 1
	return &options
}

func openFable(t testing.TB, options gpt.Options) *gpt.Model {
	t.Helper()
	m, err := gpt.Open(t.Context(), fableDir, exact(options))
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	return m
}

// fableFiles returns a copy of the model's folder, for a test to alter.
func fableFiles(t testing.TB) fstest.MapFS {
	t.Helper()
	files := fstest.MapFS{}
	for _, name := range []string{"config.json", "model.safetensors", "tokenizer.json"} {
		data, err := os.ReadFile(fableDir + "/" + name)
		check(t, err)
		files[name] = &fstest.MapFile{Data: data}
	}
	return files
}

func replaceIn(t testing.TB, file *fstest.MapFile, old, replacement string) {
	t.Helper()
	if !strings.Contains(string(file.Data), old) {
		t.Fatalf("the file has no %q", old)
	}
	file.Data = []byte(strings.Replace(string(file.Data), old, replacement, 1))
}

func openFiles(t testing.TB, files fstest.MapFS) *gpt.Model {
	t.Helper()
	m, err := gpt.OpenFS(t.Context(), files, exact(gpt.Options{}))
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	return m
}

// openRandom returns a model with GPT-2's context and no tokenizer.
func openRandom(t testing.TB, options gpt.Options) *gpt.Model {
	t.Helper()
	checkpoint, err := model.Random(model.Config{
		Vocab: 1000, Context: 1024, Width: 16, Heads: 2, Blocks: 1, Inner: 32, Epsilon: 1e-5, StartToken: -1, EndToken: -1,
	}, 1)
	check(t, err)
	m, err := gpt.New(t.Context(), checkpoint, exact(options))
	check(t, err)
	check(t, checkpoint.Close())
	t.Cleanup(func() { check(t, m.Close()) })
	return m
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks an error's sentinel and the words of its message.
func wantError(t testing.TB, err, sentinel error, words ...string) {
	t.Helper()
	if !errors.Is(err, sentinel) {
		t.Fatalf("got error %v, want %v", err, sentinel)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
}

// drain ranges to the very end, and fails if anything follows an error.
func drain[T any](t testing.TB, items iter.Seq2[T, error]) (all []T, last error) {
	t.Helper()
	for item, err := range items {
		if last != nil {
			t.Errorf("the iterator went on after %v", last)
		}
		if last = err; err == nil {
			all = append(all, item)
		}
	}
	return all, last
}

func complete(t testing.TB, m *gpt.Model, request gpt.Request) gpt.Completion {
	t.Helper()
	completions, err := gpt.Collect(m.Generate(t.Context(), request))
	check(t, err)
	if len(completions) != 1 {
		t.Fatalf("got %d completions, want 1", len(completions))
	}
	return completions[0]
}

func near[F float32 | float64](a, b F, tolerance float64) bool {
	return math.Abs(float64(a)-float64(b)) <= tolerance
}
