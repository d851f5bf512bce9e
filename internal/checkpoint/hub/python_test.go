//go:build python

package hub

import (
	"maps"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// runPython runs code beside huggingface_hub, on the mock and its cache.
func (m *mockHub) runPython(code string) string {
	m.t.Helper()
	command := exec.CommandContext(m.t.Context(), "python3", "-c", "from huggingface_hub import *\n"+code)
	command.Env = append(os.Environ(), "HF_ENDPOINT="+m.hub.URL, "HF_HUB_CACHE="+m.settings.CacheDir)
	command.Stderr = m.t.Output()
	output, err := command.Output()
	if err != nil {
		m.t.Fatal(err)
	}
	return strings.TrimSpace(string(output))
}

func TestWeReadPythonsCache(t *testing.T) {
	m := newMockHub(t, plainRepo())
	m.runPython(`[hf_hub_download("org/name", f, token=False) for f in ("config.json", "tokenizer.json", "model.safetensors")]`)
	m.takeRequests()
	m.expect(testRepo, m.files)
	if requests := m.takeRequests(); len(requests) > 0 {
		t.Errorf("%s was asked for again", requests[0].URL)
	}
}

func TestPythonReadsOurCache(t *testing.T) {
	m := newMockHub(t, plainRepo())
	m.expect(testRepo, m.files)
	m.takeRequests()
	folder := m.runPython(`
scan = scan_cache_dir()
assert not scan.warnings and [r.nb_files for r in scan.repos] == [3], scan
hf_hub_download("org/name", "model.safetensors", token=False)
print(snapshot_download("org/name", local_files_only=True))`)
	if got := readTree(t, folder); !maps.Equal(got, m.files) || len(m.takeRanges()) > 0 {
		t.Errorf("Python found %.20q, or downloaded the weights again", got)
	}
}
