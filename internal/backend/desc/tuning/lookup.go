package tuning

import (
	"embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"go.uber.org/zap"
)

//go:embed shipped
var shipped embed.FS

// A Result is what the tuner saves, and what is shipped.
type Result struct {
	Version  int                 `yaml:"version"`
	Key      Key                 `yaml:"key"`
	Settings Settings            `yaml:"settings"`
	Timings  map[Workload]Timing `yaml:"timings,omitempty"` // for the reader; nothing depends on them
}

// A Timing is the mean time of a workload's cycles before and after tuning.
type Timing struct {
	DefaultMicroseconds float64 `yaml:"default_us"`
	BestMicroseconds    float64 `yaml:"best_us"`
}

// Where settings come from, in the order of look-up.
const (
	FromUser    = "saved"
	FromDevice  = "shipped for the device"
	FromVendor  = "shipped for the vendor"
	FromDefault = "default"
)

// A Choice is settings that may suit a key.
type Choice struct {
	Result
	Source string
	// Stale marks saved settings that were tuned with another driver or other
	// kernels, so that their times and their correctness are unknown.
	Stale bool
}

// Lookup returns the settings to try in turn. The last are the defaults. A saved
// file that is damaged is logged and left alone; with no cacheDir none is read.
func Lookup(key Key, cacheDir string, log *zap.Logger) []Choice {
	return lookup(key, cacheDir, shipped, log)
}

func lookup(key Key, cacheDir string, shipped fs.FS, log *zap.Logger) []Choice {
	var choices []Choice
	if cacheDir != "" {
		path := savedPath(key, cacheDir)
		if result, err := readSaved(key, path); err == nil {
			choices = append(choices, Choice{Result: result, Source: FromUser, Stale: result.Key != key})
		} else if !errors.Is(err, fs.ErrNotExist) {
			log.Warn("the saved tuning is ignored; run gptpipe tune again, or delete it", zap.String("file", path), zap.Error(err))
		}
	}
	if choice, ok := bestShipped(key, shipped); ok {
		choices = append(choices, choice)
	}
	return append(choices, Choice{Source: FromDefault})
}

// Save writes a result where [Lookup] finds it, and returns the file's path.
func Save(result Result, cacheDir string) (string, error) {
	result.Version = Version
	path := savedPath(result.Key, cacheDir)
	return path, WriteYAML(path, result)
}

func savedPath(key Key, cacheDir string) string { return key.Stem(cacheDir) + ".yaml" }

func readSaved(key Key, path string) (Result, error) {
	result, err := readResult(os.DirFS(filepath.Dir(path)), filepath.Base(path))
	if err == nil && !result.Key.SameTarget(key) {
		err = errors.New("it was made for another device or model")
	}
	return result, err
}

func readResult(files fs.FS, name string) (result Result, err error) {
	if err := ReadYAML(files, name, &result); err != nil {
		return result, err
	}
	if result.Settings == nil {
		return result, errors.New("it has no settings")
	}
	_, err = result.Settings.Complete(result.Key)
	return result, err
}

// bestShipped matches less strictly than a saved result is matched: a shipped one
// is kept up with the kernels by whoever changes them, and should outlive a
// driver and serve every fine-tune and distillation of a model.
func bestShipped(key Key, files fs.FS) (best Choice, found bool) {
	names, _ := fs.Glob(files, "shipped/*.yaml") // the pattern is valid
	for _, name := range names {
		result, err := readResult(files, name)
		made := result.Key
		switch {
		case err != nil: // a test keeps this from happening
		case made.Vendor != key.Vendor || made.Path != key.Path || made.Fused != key.Fused:
		case made.Weights != key.Weights || made.Block != key.Block:
		case made.Device == key.Device:
			return Choice{Result: result, Source: FromDevice}, true
		case !found:
			best, found = Choice{Result: result, Source: FromVendor}, true
		}
	}
	return best, found
}
