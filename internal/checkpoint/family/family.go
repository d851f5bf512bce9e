// Package family maps each family of models, such as GPT-2, onto the one
// architecture of package arch. No back end knows a family's name.
//
// To add a family, write a file like gpt2.go and list it in all. That is enough if it
// computes what GPT-2 does. Anything else, such as RMSNorm, rotary positions,
// grouped-query attention or a gated MLP, does not exist yet, and comes first:
//
//  1. Give arch.Config and model.Config a switch whose zero value is GPT-2, and put
//     any new tensors in arch's table. Add a [Transform] if the files store them otherwise.
//  2. Compute it in backend/reference, and add a conformance model that has it.
//  3. Compute it in backend/cpu, in kernels/ops, and in the megakernels of kernels/fused.
package family

import (
	"strconv"
	"strings"

	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// all lists the families. The first is assumed where a config.json names none, as
// the oldest do.
func all() []*Family { return []*Family{gpt2()} }

// A Family says how a checkpoint's settings and tensors are named, in the files
// that transformers saves and in GGUF.
type Family struct {
	ModelType string                    // model_type in config.json
	Config    func(*Keys, *arch.Config) // reads each key, with transformers' default

	GGUFArchitecture string // general.architecture, which also starts the other keys
	GGUFConfig       func(*GGUFKeys, *arch.Config)

	Prefix  string // that a model class with an LM head puts before the other tensors' names
	Sources [arch.Layers]Source
}

// A Source says where a layer's tensors are in each kind of file.
type Source struct{ Hub, GGUF Names }

// Names are the modules that hold a layer. Their tensors end in ".weight" and
// ".bias", and # stands for the block's number.
type Names struct {
	Norm, Matrix string
	Fallback     string // tried where the file has no Matrix
	Transform    Transform
}

// A Transform says how a file's matrix differs from arch's, which is [out, in].
type Transform int

// The transforms.
const (
	AsStored   Transform = iota
	Transposed           // the file holds [in, out], as transformers' Conv1D does
)

// tensorName returns the name of one part of a module.
func tensorName(module string, part arch.Part, block int) string {
	module = strings.ReplaceAll(module, "#", strconv.Itoa(block))
	if part == arch.Shift || part == arch.Bias {
		return module + ".bias"
	}
	return module + ".weight"
}

// find returns the family whose name, as given by nameOf, is the value of a key.
func find(key, value string, nameOf func(*Family) string) (*Family, error) {
	var known []string
	for _, f := range all() {
		if nameOf(f) == value {
			return f, nil
		}
		known = append(known, nameOf(f))
	}
	return nil, weights.Unsupported("%s is %.60q; only %s is supported", key, value, strings.Join(known, " or "))
}

// usableToken returns the first id that the vocabulary has, or -1.
func usableToken(vocab int, ids ...int) int {
	for _, id := range ids {
		if id >= 0 && id < vocab {
			return id
		}
	}
	return -1
}
