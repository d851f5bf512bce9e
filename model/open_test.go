package model_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"

	"github.com/gptpipe/gptpipe/gpt"
	"github.com/gptpipe/gptpipe/internal/testing/testenv"
	"github.com/gptpipe/gptpipe/internal/text/tokenizer"
	"github.com/gptpipe/gptpipe/model"
)

// must returns a function that takes the results of an open which has to succeed.
func must(t testing.TB) func(*model.Checkpoint, error) *model.Checkpoint {
	return func(c *model.Checkpoint, err error) *model.Checkpoint {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { c.Close() })
		return c
	}
}

func TestEveryWayInGivesTheSameModel(t *testing.T) {
	config, weights := seed(t, "config.json"), seed(t, "model.safetensors")
	want := must(t)(model.Open("testdata/seeds"))
	same := func(t *testing.T, got *model.Checkpoint) {
		if got.Config() != want.Config() {
			t.Fatalf("config %+v, want %+v", got.Config(), want.Config())
		}
		for _, name := range tensorNames(1) {
			a, errA := values(got, name, model.F32)
			b, errB := values(want, name, model.F32)
			if errA != nil || errB != nil || !slices.Equal(a, b) {
				t.Errorf("%s is %v (%v), want %v (%v)", name, a, errA, b, errB)
			}
		}
	}
	for _, name := range []string{"config.json", "model.safetensors", "zip-protocol2.bin", "zip-protocol4.bin", "legacy-protocol2.bin", "legacy-protocol4.bin"} {
		t.Run(name, func(t *testing.T) { same(t, must(t)(model.Open("testdata/seeds/"+name))) })
	}

	length := binary.LittleEndian.Uint64(weights)
	pad := func(to uint64) string {
		return u64(to) + string(weights[8:8+length]) + strings.Repeat(" ", int(to-length)) + string(weights[8+length:])
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(config)
	if err != nil {
		t.Fatal(err)
	}
	archive := zipOf(t, zip.Deflate, "config.json", string(config), "model.safetensors", string(weights))
	unzipped, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		t.Fatal(err)
	}
	sequential, err := fs.Sub(unzipped, "m")
	if err != nil {
		t.Fatal(err)
	}
	for name, files := range map[string]fs.FS{
		"mark and CRLF":                 folderOf("config.json", "\uFEFF"+strings.ReplaceAll(string(config), "\n", "\r\n"), "model.safetensors", weights),
		"UTF-16":                        folderOf("config.json", utf16, "model.safetensors", weights),
		"unaligned data":                folderOf("config.json", config, "model.safetensors", pad(length+1)),
		"length that reads as a pickle": folderOf("config.json", config, "model.safetensors", pad(0x1080)),
		"misnamed":                      folderOf("config.json", config, "pytorch_model.bin", weights),
		"safetensors first":             folderOf("config.json", config, "model.safetensors", weights, "pytorch_model.bin", "", "a.gguf", ""),
		"no random access":              sequential,
		"named in the config": folderOf("config.json", replace(t, config, "{", `{"transformers_weights": "a.safetensors",`),
			"a.safetensors", weights, "model.safetensors", ""),
	} {
		t.Run(name, func(t *testing.T) { same(t, must(t)(model.OpenFS(files))) })
	}
}

func TestBF16BeyondF16SaysToUseF32(t *testing.T) {
	files := overlay(t, "testdata", "families/llama")
	weights := files["model.safetensors"].Data
	start := 8 + binary.LittleEndian.Uint64(weights) // of the LM head
	binary.LittleEndian.PutUint16(weights[start:], uint16(math.Float32bits(1<<17)>>16))
	for precision, refused := range map[gpt.Precision]bool{gpt.F32: false, gpt.F16: true, gpt.Int8: true} {
		m, err := gpt.OpenFS(t.Context(), files, &gpt.Options{Device: "cpu", Weights: precision})
		if err == nil {
			m.Close()
		}
		if (err != nil) != refused || refused && !strings.Contains(err.Error(), "choose f32") {
			t.Errorf("at %v: error %v", precision, err)
		}
	}
}

func TestUnusableValuesSayWhatToDo(t *testing.T) {
	for _, test := range []struct {
		value     float64
		precision model.Precision
		kind      error
		says      string
	}{
		{math.NaN(), model.F32, model.ErrInvalid, "NaN at row 2, column 1: the file is damaged or its training diverged; download it again"},
		{math.Inf(-1), model.F16, model.ErrInvalid, "-Inf at row 2, column 1"},
		{-65520, model.F16, model.ErrUnsupported, "choose f32"},
		{1e9, model.Int8, model.ErrUnsupported, "choose f32"},
		{65519, model.F16, nil, ""},
		{1e30, model.F32, nil, ""},
	} {
		weights := seed(t, "model.safetensors") // ends with the embedding
		binary.LittleEndian.PutUint32(weights[len(weights)-4:], math.Float32bits(float32(test.value)))
		c := must(t)(model.OpenFS(folderOf("config.json", seed(t, "config.json"), "model.safetensors", weights)))
		if _, err := values(c, "wte.weight", test.precision); !errors.Is(err, test.kind) || err != nil && !strings.Contains(err.Error(), test.says) {
			t.Errorf("%g at %v: error %v; want %v that says %q", test.value, test.precision, err, test.kind, test.says)
		}
	}
}

func TestReadRowsChecksItsCaller(t *testing.T) {
	c := must(t)(model.Open("testdata/seeds"))
	tensor, err := c.Tensor("wte.weight")
	if err != nil {
		t.Fatal(err)
	}
	for _, bad := range [][2]int{{3, 0}, {2, -1}, {2, 3}, {8, 0}, {2, math.MaxInt}} {
		if err := tensor.ReadRows(make([]float32, bad[0]), bad[1], model.F32); !errors.Is(err, model.ErrInvalid) {
			t.Errorf("%d values from row %d: %v", bad[0], bad[1], err)
		}
	}
	if err := errors.Join(c.Close(), c.Close()); err != nil {
		t.Fatal(err)
	}
	if err := tensor.ReadRows(make([]float32, 2), 0, model.F32); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestAFileThatShrinksIsAnErrorNotACrash(t *testing.T) {
	folder := form{Name: "safetensors-f32", root: "testdata"}.folder(t)
	c := must(t)(model.Open(folder))
	if err := os.Truncate(filepath.Join(folder, "model.safetensors"), 0); err != nil {
		t.Skipf("this system protects a mapped file: %v", err)
	}
	for _, name := range []string{"wte.weight", "h.1.mlp.c_fc.weight"} {
		if _, err := values(c, name, model.F32); !errors.Is(err, model.ErrInvalid) || !strings.Contains(err.Error(), "after it was opened") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestGGUFTokenizer(t *testing.T) {
	c := must(t)(model.Open("testdata/gguf-extended/model.gguf"))
	if err := fstest.TestFS(c.Files(), "vocab.json", "merges.txt", "tokenizer_config.json"); err != nil {
		t.Error(err)
	}
	loaded, err := tokenizer.Load(c.Files())
	if err != nil {
		t.Fatal(err)
	}
	// 272 merged tokens, one added and one special; the rest of the 320 rows pad.
	readsAsItself := func(id int, special bool) bool {
		for piece := range loaded.Pieces(t.Context(), loaded.Token(id), special) {
			return piece.ID == id
		}
		return false
	}
	isSpecial := func(id int) bool { return readsAsItself(id, true) && !readsAsItself(id, false) }
	if loaded.Size() != 274 || isSpecial(272) || !isSpecial(273) {
		t.Errorf("%d tokens; 272 is special: %v; 273 is special: %v", loaded.Size(), isSpecial(272), isSpecial(273))
	}

	for old, kind := range map[string]string{"ggml.model" + u32(8) + u64(4) + "gpt2": "bert", "gpt-2": "bloom"} {
		file := replace(t, seed(t, "f16/model.gguf"), old, old[:len(old)-len(kind)]+kind)
		_, err := tokenizer.Load(must(t)(model.OpenFS(folderOf("a.gguf", file))).Files())
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), kind) {
			t.Errorf("a %s tokenizer: %v", kind, err)
		}
	}
}

// BenchmarkLoad opens GPT-2 small and reads every weight, 64 rows a call.
func BenchmarkLoad(b *testing.B) {
	const step = 64
	folder, buffer := testenv.Model(b, "openai-community/gpt2"), make([]float32, step*3072)
	for b.Loop() {
		c := must(b)(model.Open(folder))
		for _, name := range slices.DeleteFunc(tensorNames(c.Config().Blocks), func(s string) bool { return s == "lm_head.weight" }) {
			tensor, err := c.Tensor(name)
			if err != nil {
				b.Fatal(err)
			}
			rows, columns := tensor.Shape()
			for first := 0; first < rows; first += step {
				if err := tensor.ReadRows(buffer[:min(step, rows-first)*columns], first, model.F16); err != nil {
					b.Fatal(err)
				}
			}
		}
		c.Close()
	}
}
