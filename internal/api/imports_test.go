package api

import (
	"slices"
	"strings"
	"testing"
)

// layers holds the module's packages from the top down. Each may import only
// from lower layers. A name also stands for the packages below its folder.
var layers = []string{
	"cmd deploy examples internal/api internal/accuracy",
	"internal/server internal/soak internal/tune",
	"internal/bench",
	"gpt",
	"pipe internal/source",
	"internal/recorder internal/telemetry",
	"internal/desc internal/native internal/stages internal/kv internal/backend/conformance",
	"internal/backend internal/reference internal/testenv",
	"model profile internal/tuning",
	"cl kernels internal/layout internal/simd internal/safetensors internal/gguf internal/torch",
	"internal/bpe internal/hub internal/trace internal/textfile",
	"internal/dynlib internal/quant internal/weights",
}

// layerOf returns the layer of the longest name that stands for a package.
func layerOf(t *testing.T, path string) (layer int, name string) {
	t.Helper()
	for i, names := range layers {
		for candidate := range strings.FieldsSeq(names) {
			if strings.HasPrefix(path+"/", candidate+"/") && len(candidate) > len(name) {
				layer, name = i, candidate
			}
		}
	}
	if name == "" {
		t.Fatalf("%s has no layer: give it one", path)
	}
	return layer, name
}

func TestImportsRunOneWay(t *testing.T) {
	for _, p := range goList(t, "./...") {
		from, _ := local(p.ImportPath)
		fromLayer, fromName := layerOf(t, from)
		for _, path := range p.Imports {
			to, ok := local(path)
			if !ok {
				continue
			}
			if toLayer, toName := layerOf(t, to); toLayer <= fromLayer && toName != fromName {
				t.Errorf("%s imports %s, which is not below it", from, to)
			}
			// These prove that the public API is enough.
			onlyGPT := slices.Contains([]string{"examples", "internal/server", "internal/bench"}, fromName)
			if onlyGPT && to != "gpt" && !strings.HasPrefix(to, fromName) {
				t.Errorf("%s imports %s, and may use only gpt", from, to)
			}
		}
	}
}

func TestWhatIsLeftOutOfABuild(t *testing.T) {
	for _, test := range []struct{ args, absent string }{
		{"./gpt", "cobra pflag prometheus progressbar"},
		{"-tags noopencl ./cmd/gptpipe", "purego"},
	} {
		for _, p := range goList(t, strings.Fields("-deps "+test.args)...) {
			for word := range strings.FieldsSeq(test.absent) {
				if slices.Contains(strings.Split(p.ImportPath, "/"), word) {
					t.Errorf("building %s links %s", test.args, p.ImportPath)
				}
			}
		}
	}
}
