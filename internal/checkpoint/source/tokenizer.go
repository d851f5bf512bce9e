package source

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gptpipe/gptpipe/internal/checkpoint/gguf"
	"github.com/gptpipe/gptpipe/internal/checkpoint/hub"
)

// FindTokenizer returns the folder of a model's tokenizer, and downloads no weights. For a
// path it asks open, which knows which files make up a checkpoint. If that fails, the
// path may still hold a tokenizer alone, or with a model that does not run here.
func FindTokenizer(ctx context.Context, name string, options hub.Options, open func(path string) (fs.FS, error)) (fs.FS, error) {
	if name == "" {
		return nil, errEmptyName()
	}
	if !isPath(name) {
		files, err := hub.FetchTokenizer(ctx, name, options)
		return files, classify(err)
	}
	files, err := open(name)
	if err == nil {
		return files, nil
	}
	for _, file := range []string{"tokenizer.json", "vocab.json"} {
		if _, err := os.Stat(filepath.Join(name, file)); err == nil {
			return os.DirFS(name), nil
		}
	}
	if strings.EqualFold(filepath.Ext(name), ".gguf") {
		return gguf.OpenTokenizer(name)
	}
	return nil, err
}
