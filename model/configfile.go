package model

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gptpipe/gptpipe/internal/checkpoint/family"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
	"github.com/gptpipe/gptpipe/internal/text/pyjson"
)

const (
	configFile   = "config.json"
	maxJSONBytes = 4 << 20
)

// readJSONFile returns a small file as UTF-8 with no byte-order mark.
func readJSONFile(fsys fs.FS, name string) ([]byte, error) {
	file, err := weights.Open(fsys, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if file.Size() > maxJSONBytes {
		return nil, weights.Invalid("%s has %d bytes, and the limit is 4 MiB", name, file.Size())
	}
	data, err := file.Bytes(name, 0, file.Size())
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(data, []byte(lfsPointer)) {
		return nil, errLFS(name)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, weights.Invalid("%s: %w", name, err)
	}
	return data, nil
}

func readConfig(fsys fs.FS) (*family.Model, error) {
	data, err := readJSONFile(fsys, configFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the weights need the model's %s beside them: %w", configFile, err)
	}
	if err != nil {
		return nil, err
	}
	m, err := family.ParseConfig(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", configFile, err)
	}
	return m, readGenerationConfig(fsys, m)
}

// readGenerationConfig gives a model the ids in generation_config.json, if there is one.
func readGenerationConfig(fsys fs.FS, m *family.Model) error {
	const name = "generation_config.json"
	data, err := readJSONFile(fsys, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := m.ReadGenerationConfig(data); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// declaredWeights returns the file that config.json names in place of the usual
// ones, if any. Faults in config.json are left for readConfig to report.
func declaredWeights(fsys fs.FS) string {
	var keys map[string]any
	if data, err := readJSONFile(fsys, configFile); err == nil {
		_ = pyjson.Unmarshal(data, &keys)
	}
	name, _ := keys["transformers_weights"].(string)
	return name
}
