package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/family"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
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

func readConfig(fsys fs.FS) (*family.Family, arch.Config, error) {
	data, err := readJSONFile(fsys, configFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, arch.Config{}, fmt.Errorf("the weights need the model's %s beside them: %w", configFile, err)
	}
	if err != nil {
		return nil, arch.Config{}, err
	}
	f, config, err := family.ParseConfig(data)
	if err != nil {
		return nil, arch.Config{}, fmt.Errorf("%s: %w", configFile, err)
	}
	return f, config, nil
}

// declaredWeights returns the file that config.json names in place of the usual
// ones, if any. Faults in config.json are left for readConfig to report.
func declaredWeights(fsys fs.FS) string {
	var keys map[string]any
	if data, err := readJSONFile(fsys, configFile); err == nil {
		_ = json.Unmarshal(data, &keys)
	}
	name, _ := keys["transformers_weights"].(string)
	return name
}
