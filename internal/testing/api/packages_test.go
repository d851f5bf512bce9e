package api

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
)

const (
	module = "github.com/gptpipe/gptpipe/"
	root   = "../../.."
)

// A listed package is what go list says of it.
type listed struct {
	ImportPath, Name, Dir, Export string
	GoFiles, Imports              []string
}

// local returns an import path without the module's, if it is the module's own.
func local(path string) (string, bool) { return strings.CutPrefix(path, module) }

func goList(t *testing.T, args ...string) []listed {
	t.Helper()
	command := exec.CommandContext(t.Context(), "go", append([]string{"list", "-json"}, args...)...)
	command.Dir, command.Stderr = root, t.Output()
	out, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	var packages []listed
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listed
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		// The test cache sees what this process reads, and not what go list does.
		if _, err := os.ReadDir(p.Dir); err != nil {
			t.Fatal(err)
		}
		packages = append(packages, p)
	}
	return packages
}
