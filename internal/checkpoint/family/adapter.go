package family

import (
	"maps"
	"slices"
	"strings"

	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/lora"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// A change is what an adapter does to one tensor of the files that transformers saves.
type change struct {
	replacement weights.Rows // nil if the base model's values stay
	update      *lora.Update // nil if nothing is added
}

// A place is one of arch's tensors.
type place struct {
	arch.Role
	block int
}

// Adapted returns the model with an adapter's tensors merged in. It keeps entries.
//
// An adapter has transformers' names and order of rows, whatever the model's files have.
func (m *Model) Adapted(config *lora.Config, entries map[string]weights.Entry) (*Model, error) {
	if m.changes != nil {
		return nil, weights.Unsupported("the model has an adapter already, and takes only one")
	}
	a := &Model{family: m.family, entries: make(map[string]weights.Entry), names: m.family.names(hubNames)}
	for name, entry := range entries {
		// peft wraps the model, and each module that it updates.
		a.entries[strings.Replace(strings.TrimPrefix(name, "base_model.model."), ".base_layer.", ".", 1)] = entry
	}
	adapted := *m
	adapted.changes = make(map[place][]change)
	// An adapter changes a tied embedding and LM head separately, and may add tokens to them.
	embedding := a.saved(a.sourceNames(arch.Role{Layer: arch.Tokens, Part: arch.Weight}, 0)[0])
	if shape := a.entries[embedding].Shape; len(shape) == 2 && shape[0] > int64(m.Config.Vocab) && shape[0] <= arch.MaxSize {
		adapted.Config.Vocab = int(shape[0])
	}
	a.Config = adapted.Config
	a.Config.UntiedHead = true
	for _, t := range a.Config.Tensors(0, a.Config.Blocks) {
		changes, err := a.takeChanges(config, t)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(changes, func(c change) bool { return c != change{} }) {
			adapted.changes[place{t.Role, t.Block}] = changes
			if t.Part == arch.Weight && (t.Layer == arch.Tokens || t.Layer == arch.LMHead) {
				adapted.Config.UntiedHead = true
			}
		}
	}
	if len(a.entries) > 0 {
		return nil, weights.Unsupported("its tensor %.200q has no place in this %s model; check that the adapter is for it",
			slices.Min(slices.Collect(maps.Keys(a.entries))), m.family.ModelType)
	}
	if len(adapted.changes) == 0 {
		return nil, weights.Invalid("it has no tensors")
	}
	return &adapted, nil
}

// saved returns the name under which an adapter has a module or a tensor: with the
// family's prefix, or without.
func (m *Model) saved(name string) string {
	for _, suffix := range []string{"", ".lora_A.weight", ".lora_embedding_A"} {
		if m.has(m.family.Prefix + name + suffix) {
			return m.family.Prefix + name
		}
	}
	return name
}

// takeChanges removes from an adapter what it has for each piece of a tensor.
func (m *Model) takeChanges(config *lora.Config, t arch.Tensor) (changes []change, err error) {
	order := m.order(t)
	for i, name := range m.sourceNames(t.Role, t.Block) {
		var c change
		if whole := m.saved(name); m.has(whole) {
			if c.replacement, err = m.stored(whole, order.pieceShape(i), order.transform&Transposed != 0); err != nil {
				return nil, err
			}
			delete(m.entries, whole)
		}
		for _, module := range []string{strings.TrimSuffix(name, ".weight"), m.names[t.Layer].Fallback} {
			if t.Part == arch.Weight && c.update == nil {
				if c.update, err = config.Update(m.entries, m.saved(module), order.pieceSize(i), t.Columns.Size()); err != nil {
					return nil, err
				}
			}
		}
		changes = append(changes, c)
	}
	return changes, nil
}

// changed returns a reader of a tensor with an adapter's changes.
func (m *Model) changed(t arch.Tensor, changes []change) (_ weights.Rows, err error) {
	c := &changedTensor{order: rowOrder{m.Config, t, m.family.Sources[t.Layer].Hub.Transform, len(changes)}, changes: changes}
	if slices.ContainsFunc(changes, func(c change) bool { return c.replacement == nil }) {
		c.base, err = m.unchanged(t)
	}
	return c, err
}

type changedTensor struct {
	order   rowOrder
	base    weights.Rows // nil if every piece is replaced
	changes []change
}

func (c *changedTensor) Read(dst []float32, first int) error {
	if c.base != nil {
		if err := c.base.Read(dst, first); err != nil {
			return err
		}
	}
	for piece, change := range c.changes {
		if change.replacement != nil {
			if err := c.order.copyPiece(dst, first, piece, change.replacement); err != nil {
				return err
			}
		}
		if change.update == nil {
			continue
		}
		update, err := change.update.Reader()
		if err == nil {
			err = c.order.eachRow(dst, first, piece, update)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
