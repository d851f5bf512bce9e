package source

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gptpipe/gptpipe/internal/checkpoint/gguf"
	"github.com/gptpipe/gptpipe/internal/checkpoint/hub"
	"github.com/gptpipe/gptpipe/internal/checkpoint/lora"
	"github.com/gptpipe/gptpipe/internal/text/tokenizer"
)

// FindTokenizer returns the folder of a model's tokenizer, and downloads no weights. For a
// path it asks open, which knows which files make up a checkpoint. If that fails, the
// path may still hold a tokenizer alone, or with a model that does not run here.
//
// An adapter's tokenizer, if it has one, replaces its base model's.
func FindTokenizer(ctx context.Context, name, adapter string, options hub.Options, open func(path string) (fs.FS, error)) (fs.FS, error) {
	files, err := findTokenizer(ctx, cmp.Or(adapter, name), options, open)
	if err == nil && tokenizer.Present(files) {
		return files, nil
	}
	base, isAdapter := errors.AsType[lora.NeedsBase](err)
	if err == nil && files != nil {
		if data, err := fs.ReadFile(files, lora.ConfigFile); err == nil {
			base.Config, err = lora.ParseConfig(data)
			isAdapter = err == nil
		}
	}
	switch {
	case !isAdapter:
		return files, err
	case adapter == "":
		name = baseName(base.Config)
	}
	return findTokenizer(ctx, name, options, open)
}

func findTokenizer(ctx context.Context, name string, options hub.Options, open func(path string) (fs.FS, error)) (fs.FS, error) {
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
	if tokenizer.Present(os.DirFS(name)) {
		return os.DirFS(name), nil
	}
	if strings.EqualFold(filepath.Ext(name), ".gguf") {
		return gguf.OpenTokenizer(name)
	}
	return nil, err
}
