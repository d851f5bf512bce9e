package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// A catalog is the tensors of a checkpoint's files, by name. Only those that
// the model calls for are looked at, so attention masks, cross-attention and
// the heads of other tasks need no list of their own.
type catalog map[string]weights.Entry

// dropPrefix gives tensors the names of the bare model. A class with a head adds
// "transformer.", and torch's parallel and compiled wrappers add theirs.
func (c catalog) dropPrefix() error {
	for _, prefix := range []string{"module.", "_orig_mod.", "transformer."} {
		for _, long := range slices.Sorted(maps.Keys(c)) {
			short, ok := strings.CutPrefix(long, prefix)
			if !ok {
				continue
			}
			if _, both := c[short]; both {
				return weights.Invalid("the weights have both %.200q and %.200q", short, long)
			}
			c[short] = c[long]
			delete(c, long)
		}
	}
	return nil
}

// settleHead files the embedding and the head under their usual names, and
// reports whether they are two matrices. It decides as transformers does: where
// they are tied either may be the only copy, and two copies that differ are
// both used, whatever the settings say.
func (c catalog) settleHead(config Config) (untied bool, err error) {
	_, hasEmbedding := c[embeddingName]
	head, hasHead := c[headName]
	if !hasHead && (config.UntiedHead || !hasEmbedding) {
		if head, hasHead = c["lm_head.decoder.weight"]; hasHead {
			c[headName] = head
		}
	}
	switch {
	case config.UntiedHead && !hasHead:
		return false, weights.Invalid("%s sets tie_word_embeddings to false, but the weights have no %s", configFile, headName)
	case config.UntiedHead || !hasHead:
		return config.UntiedHead, nil
	case !hasEmbedding:
		c[embeddingName] = head
		return false, nil
	}
	return c.differ(embeddingName, headName, config)
}

// differ compares two tables that have a row for each token.
func (c catalog) differ(a, b string, config Config) (bool, error) {
	shape := parameter{role: table, rows: config.Vocab, columns: config.Width}
	first, err := c.matrix(a, shape)
	if err != nil {
		return false, err
	}
	second, err := c.matrix(b, shape)
	if err != nil || first == second {
		return false, err
	}
	x, y := make([]float32, config.Width), make([]float32, config.Width)
	for row := range config.Vocab {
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

// hubMatrix returns a parameter that is stored as transformers stores it.
func (c catalog) hubMatrix(p parameter) (weights.Matrix, error) {
	if p.role != matrix {
		return c.matrix(p.name, p)
	}
	p.rows, p.columns = p.columns, p.rows
	m, err := c.matrix(p.name, p)
	return m.Transposed(), err
}

// matrix returns the named tensor, which must have the shape of p.
func (c catalog) matrix(name string, p parameter) (weights.Matrix, error) {
	entry, ok := c[name]
	if !ok {
		return weights.Matrix{}, weights.Invalid("the model's settings call for the tensor %s, which is not among the %d in its weights, %.60q",
			name, len(c), slices.Sorted(maps.Keys(c))[:min(len(c), 3)])
	}
	shape := []int64{int64(p.rows), int64(p.columns)}
	if p.role == gain || p.role == bias {
		shape = shape[1:]
	}
	m, err := entry.Matrix(shape...)
	if err != nil {
		return m, fmt.Errorf("tensor %s: %w", name, err)
	}
	return m, nil
}
