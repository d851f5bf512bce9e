package family

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// A Model is a checkpoint's settings, and the tensors of its files. Only those
// that arch's table calls for are looked at, so attention masks, cross-attention
// and the heads of other tasks need no list of their own.
type Model struct {
	Config arch.Config

	entries map[string]weights.Entry
	names   [arch.Layers]Names
}

func newModel(f *Family, entries map[string]weights.Entry, format func(Source) Names) *Model {
	m := &Model{entries: entries}
	for layer, source := range f.Sources {
		m.names[layer] = format(source)
	}
	return m
}

// FromHub returns the model in files that transformers saved. It keeps entries.
func (f *Family) FromHub(config arch.Config, entries map[string]weights.Entry) (*Model, error) {
	m := newModel(f, entries, func(s Source) Names { return s.Hub })
	m.Config = config
	// torch's parallel and compiled wrappers add the first two.
	for _, prefix := range []string{"module.", "_orig_mod.", f.Prefix} {
		if err := m.dropPrefix(prefix); err != nil {
			return nil, err
		}
	}
	return m, m.resolveHead()
}

func (m *Model) dropPrefix(prefix string) error {
	for _, long := range slices.Sorted(maps.Keys(m.entries)) {
		short, ok := strings.CutPrefix(long, prefix)
		if !ok {
			continue
		}
		if m.has(short) {
			return weights.Invalid("the weights have both %.200q and %.200q", short, long)
		}
		m.entries[short] = m.entries[long]
		delete(m.entries, long)
	}
	return nil
}

func (m *Model) has(name string) bool {
	_, ok := m.entries[name]
	return ok
}

// sourceNames returns what the files call the tensor that has a role, or its pieces.
func (m *Model) sourceNames(role arch.Role, block int) []string {
	names := m.names[role.Layer]
	modules := []string{names.Matrix}
	switch {
	case role.Part == arch.Gain || role.Part == arch.Shift:
		modules[0] = names.Norm
	case role.Part == arch.QueryGain:
		modules[0] = names.QueryNorm
	case role.Part == arch.KeyGain:
		modules[0] = names.KeyNorm
	case names.Pieces != nil:
		modules = slices.Clone(names.Pieces)
	case names.Fallback != "" && !m.has(tensorName(names.Matrix, role.Part, block)) && m.has(tensorName(names.Fallback, role.Part, block)):
		modules[0] = names.Fallback
	}
	for i, module := range modules {
		modules[i] = tensorName(module, role.Part, block)
	}
	return modules
}

// Tensor returns a reader of one of arch's tensors, after checking its shape.
func (m *Model) Tensor(t arch.Tensor) (weights.Rows, error) {
	names := m.sourceNames(t.Role, t.Block)
	order := rowOrder{m.Config, t, m.names[t.Layer].Transform, len(names)}
	pieces := make([]weights.Rows, len(names))
	for i, name := range names {
		shape := []int64{int64(order.pieceSize(i))}
		if t.Part == arch.Weight {
			shape = append(shape, int64(t.Columns.Size()))
		}
		var err error
		if pieces[i], err = m.stored(name, shape, order.transform&Transposed != 0); err != nil {
			return nil, err
		}
	}
	if t.Role == (arch.Role{Layer: arch.QKV, Part: arch.Bias}) && order.transform&OffsetKeys != 0 {
		return m.centreKeys(order.reader(pieces), t.Block)
	}
	return order.reader(pieces), nil
}

// stored returns a reader of a tensor in the files, which has a shape once it is [out, in].
func (m *Model) stored(name string, shape []int64, transposed bool) (weights.Rows, error) {
	if !m.has(name) {
		return nil, weights.Invalid("the model's settings call for the tensor %s, which is not among the %d in its weights, %.60q",
			name, len(m.entries), slices.Sorted(maps.Keys(m.entries))[:min(len(m.entries), 3)])
	}
	if transposed = transposed && len(shape) == 2; transposed {
		shape = []int64{shape[1], shape[0]}
	}
	matrix, err := m.entries[name].Matrix(shape...)
	if err != nil {
		return nil, fmt.Errorf("tensor %s: %w", name, err)
	}
	if transposed {
		matrix = matrix.Transposed()
	}
	return matrix, nil
}

// resolveHead decides whether the token embedding and the LM head are two matrices,
// as transformers does: where they are tied either may be the only copy, and two
// copies that differ are both used, whatever the settings say.
func (m *Model) resolveHead() (err error) {
	embedding, head := m.Config.Matrix(arch.Tokens, 0), m.Config.Matrix(arch.LMHead, 0)
	embeddingName, headName := m.sourceNames(embedding.Role, 0)[0], m.sourceNames(head.Role, 0)[0]
	switch {
	case m.Config.UntiedHead && !m.has(headName):
		return weights.Invalid("tie_word_embeddings in config.json is false, but the weights have no %s", headName)
	case m.Config.UntiedHead || !m.has(headName):
	case !m.has(embeddingName):
		m.entries[embeddingName] = m.entries[headName]
	case headName == tensorName(m.names[arch.LMHead].Matrix, arch.Weight, 0): // transformers ignores a fallback here
		m.Config.UntiedHead, err = m.differ(embedding, head)
	}
	return err
}

// differ compares two matrices of one shape.
func (m *Model) differ(a, b arch.Tensor) (bool, error) {
	first, err := m.Tensor(a)
	if err != nil {
		return false, err
	}
	second, err := m.Tensor(b)
	if err != nil || first == second {
		return false, err
	}
	x, y := make([]float32, a.Columns.Size()), make([]float32, a.Columns.Size())
	for row := range a.Rows.Size() {
		if err := first.Read(x, row); err != nil {
			return false, err
		}
		if err := second.Read(y, row); err != nil {
			return false, err
		}
		if !slices.Equal(x, y) {
			return true, nil
		}
	}
	return false, nil
}
