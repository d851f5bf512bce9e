package accuracy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// answers is what scripts/fixtures/accuracy_answers.py writes.
type answers struct {
	Version int
	Text    struct {
		Tokens   []int32 // absent where the text is the book
		Bytes    int     // of the book
		SHA256   string  // of those
		LogProbs []float64
	}
	Greedy     []continuation
	Embeddings []struct {
		Tokens     []int32
		Mean, Last []float64
	}
}

type continuation struct {
	Text           string // of the prompt, where it has one
	Prompt, Tokens []int32
	LogProbs       []float64
	Gaps           []float64 // each token's lead over the second likeliest
}

func readAnswers(t *testing.T, path string) *answers {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	a := new(answers)
	must(t, json.Unmarshal(data, a))
	if a.Version != 1 {
		t.Fatalf("%s is of version %d, not 1: write it again", path, a.Version)
	}
	return a
}

// book returns the opening pages of Newton's Opticks, from Go's own source tree.
func book(t *testing.T, size int, digest string) string {
	t.Helper()
	root, err := exec.Command("go", "env", "GOROOT").Output()
	must(t, err)
	whole, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(root)), "src", "testdata", "Isaac.Newton-Opticks.txt"))
	must(t, err)
	text := whole[4256:][:size]
	if fmt.Sprintf("%x", sha256.Sum256(text)) != digest {
		t.Fatal("this Go's copy of Opticks is not the one that transformers scored: run scripts/fixtures/accuracy_answers.py")
	}
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
