// Package speed times a model on an integrated GPU and on the CPU, which share their memory
// and may be fastest in either order, and remembers the times.
package speed

import (
	"crypto/sha256"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/backend/knownanswer"
	"github.com/gptpipe/gptpipe/model"
)

// The tokens of a typical request.
const (
	promptTokens    = 128
	generatedTokens = 64
)

// Request estimates how long an idle back end takes for a typical request, from a short
// prompt and a decode step. It overwrites a slot and KV pages.
func Request(b backend.Backend, m model.Config) (time.Duration, error) {
	rows := min(promptTokens/2, m.Context, b.Info().Rows)
	texts := knownanswer.NewTexts(m.Vocab, rows)
	prompt, err := timeCycle(b, texts, 0, rows)
	if err != nil {
		return 0, err
	}
	step, err := timeCycle(b, texts, rows-1, 1)
	return prompt*promptTokens/time.Duration(rows) + step*generatedTokens, err
}

// timeCycle returns the shortest of a few runs. The first warms the device up.
func timeCycle(b backend.Backend, texts knownanswer.Texts, position, rows int) (time.Duration, error) {
	const runs = 4
	probes := make([]knownanswer.Probe, 1)
	probes[0].StartGreedy(0, texts[0][:position+rows])
	probes[0].AddRun(texts, knownanswer.Place{Position: position}, rows, 0, knownanswer.PageRange(0, position+rows))
	probes[0].AddPick(texts, backend.Pick{Want: backend.WantSample, Row: rows - 1})
	shortest := time.Duration(math.MaxInt64)
	for range runs {
		began := time.Now()
		if err := knownanswer.Run(b, backend.Limits{Depth: 1}, probes); err != nil {
			return 0, err
		}
		shortest = min(shortest, time.Since(began))
	}
	return shortest, nil
}

// A Key says what was compared.
type Key struct {
	GPU     string `yaml:"gpu"`
	Driver  string `yaml:"driver"`
	Launch  string `yaml:"launch"`
	CPU     string `yaml:"cpu"`
	Threads int    `yaml:"threads"` // 0 is one for each core
	Model   string `yaml:"model"`   // its whole configuration
	Weights string `yaml:"weights"`
}

// Times are what [Request] gave on each device.
type Times struct {
	GPU time.Duration `yaml:"gpu"`
	CPU time.Duration `yaml:"cpu"`
}

type file struct {
	Version int   `yaml:"version"`
	Key     Key   `yaml:"key"`
	Times   Times `yaml:"times"`
}

func (k Key) path(cacheDir string) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %d %q %q", k.GPU, k.Driver, k.Launch, k.CPU, k.Threads, k.Model, k.Weights))
	return filepath.Join(cacheDir, "speeds", fmt.Sprintf("%x.yaml", digest[:8]))
}

// Recall returns the times that a cache holds for the key, if cacheDir is not empty. A file
// that cannot be read only costs another measurement.
func (k Key) Recall(cacheDir string) (Times, bool) {
	if cacheDir == "" {
		return Times{}, false
	}
	var f file
	path := k.path(cacheDir)
	err := tuning.ReadYAML(os.DirFS(filepath.Dir(path)), filepath.Base(path), &f)
	return f.Times, err == nil && f.Key == k
}

// Remember writes times where [Key.Recall] finds them, if cacheDir is not empty.
func (k Key) Remember(cacheDir string, times Times) error {
	if cacheDir == "" {
		return nil
	}
	return tuning.WriteYAML(k.path(cacheDir), file{tuning.Version, k, times})
}
