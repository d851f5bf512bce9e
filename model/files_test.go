package model_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/gptpipe/gptpipe/model"
)

func read(t testing.TB, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// overlay returns the files of several folders; later ones win.
func overlay(t testing.TB, root string, folders ...string) fstest.MapFS {
	t.Helper()
	files := make(fstest.MapFS)
	for _, folder := range folders {
		listing, err := os.ReadDir(filepath.Join(root, folder))
		if err != nil {
			t.Fatal(err)
		}
		for _, entry := range listing {
			files[entry.Name()] = &fstest.MapFile{Data: read(t, root, folder, entry.Name())}
		}
	}
	return files
}

// seed returns a file of the smallest model: 3 tokens, 2 positions, width 2.
func seed(t testing.TB, name string) []byte { return read(t, "testdata", "seeds", name) }

// folderOf makes a folder of names and their contents, given in turn.
func folderOf(pairs ...any) fstest.MapFS {
	files := make(fstest.MapFS)
	for i := 0; i < len(pairs); i += 2 {
		data, ok := pairs[i+1].([]byte)
		if !ok {
			data = []byte(pairs[i+1].(string))
		}
		files[pairs[i].(string)] = &fstest.MapFile{Data: data}
	}
	return files
}

// replace changes the first occurrence of old, which must exist.
func replace(t testing.TB, data []byte, old, replacement string) []byte {
	t.Helper()
	if !bytes.Contains(data, []byte(old)) {
		t.Fatalf("the file has no %q", old)
	}
	return bytes.Replace(data, []byte(old), []byte(replacement), 1)
}

// openCapped is OpenFS, but fails the test if it allocates more than 32 MiB.
func openCapped(t *testing.T, files fs.FS) (*model.Checkpoint, error) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c, err := model.OpenFS(files)
	runtime.ReadMemStats(&after)
	if err == nil {
		t.Cleanup(func() { c.Close() })
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 32<<20 {
		t.Fatalf("OpenFS allocated %d bytes; its error was %v", allocated, err)
	}
	return c, err
}

func values(c *model.Checkpoint, name string, p model.Precision) ([]float32, error) {
	tensor, err := c.Tensor(name)
	if err != nil {
		return nil, err
	}
	rows, columns := tensor.Shape()
	all := make([]float32, rows*columns)
	return all, tensor.ReadRows(all, 0, p)
}

// tensorNames lists a model's tensors as the documentation of Tensor does.
func tensorNames(blocks int) []string {
	names := []string{"wte.weight", "wpe.weight", "lm_head.weight", "ln_f.weight", "ln_f.bias"}
	for block := range blocks {
		for _, layer := range []string{"ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"} {
			names = append(names, fmt.Sprintf("h.%d.%s.weight", block, layer), fmt.Sprintf("h.%d.%s.bias", block, layer))
		}
	}
	return names
}
