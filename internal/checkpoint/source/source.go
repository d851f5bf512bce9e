// Package source finds the checkpoint that a name stands for: a folder, a file
// or a model on the Hugging Face hub.
package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gptpipe/gptpipe/internal/checkpoint/hub"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// Find returns a checkpoint's path, and downloads it first if need be. A name that
// is an existing path, or that looks like one, never reaches the network.
func Find(ctx context.Context, name string, options hub.Options) (string, error) {
	if name == "" {
		return "", errEmptyName()
	}
	if isPath(name) {
		return name, nil
	}
	path, err := hub.Fetch(ctx, name, options)
	if err != nil {
		return "", classify(err)
	}
	return path, nil
}

func errEmptyName() error {
	return fmt.Errorf("%w: the model's name is empty: give a folder, a file or a hub name such as openai-community/gpt2", weights.ErrInvalid)
}

func isPath(name string) bool {
	if strings.HasPrefix(name, ".") || os.IsPathSeparator(name[0]) || filepath.VolumeName(name) != "" {
		return true
	}
	_, err := os.Lstat(name)
	return err == nil
}

// classify gives a hub's error a sentinel that callers outside this module can
// name.
func classify(err error) error {
	for _, kind := range []struct{ internal, public error }{
		{hub.ErrName, weights.ErrInvalid},
		{hub.ErrNotFound, fs.ErrNotExist},
		{hub.ErrDenied, fs.ErrPermission},
		{errors.ErrUnsupported, weights.ErrUnsupported},
	} {
		if errors.Is(err, kind.internal) {
			return classified{err, kind.public}
		}
	}
	return err
}

// classified adds a sentinel to an error and leaves its message alone.
type classified struct{ cause, sentinel error }

func (c classified) Error() string   { return c.cause.Error() }
func (c classified) Unwrap() []error { return []error{c.cause, c.sentinel} }
