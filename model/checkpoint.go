// Package model reads and validates GPT-2 checkpoints, and lays their tensors
// out in a device's memory.
package model

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

var (
	// ErrInvalid means that an input is malformed or contradicts itself.
	ErrInvalid = weights.ErrInvalid
	// ErrUnsupported means that an input is well formed but asks for something
	// that this library does not do.
	ErrUnsupported = weights.ErrUnsupported
)

// A Checkpoint is a model's settings and weights. Every tensor's presence, type
// and shape is checked when it is opened; values are read on demand. It is safe
// for concurrent use.
type Checkpoint struct {
	config  Config
	tensors map[string]*Tensor
	files   fs.FS

	mu     sync.RWMutex // held for reading while the weights' files are read
	closed bool
	opened []*weights.File
}

// Config returns the model's sizes and settings.
func (c *Checkpoint) Config() Config { return c.config }

// Files returns the folder that holds the model's tokenizer, in the formats of
// the Hugging Face hub; for a GGUF file it is made from the tokenizer inside. It
// stays usable after Close, and is nil for a checkpoint made by [Random].
func (c *Checkpoint) Files() fs.FS { return c.files }

// Tensor returns a tensor by the name that it has on the Hugging Face hub,
// without the prefix "transformer.", whatever the format of the file:
//
//	wte.weight, wpe.weight, ln_f.weight, ln_f.bias, lm_head.weight
//	h.N.{ln_1,attn.c_attn,attn.c_proj,ln_2,mlp.c_fc,mlp.c_proj}.{weight,bias}
//
// Unless [Config.UntiedHead] is set, lm_head.weight is wte.weight itself.
func (c *Checkpoint) Tensor(name string) (*Tensor, error) {
	if name == arch.HeadName {
		name = arch.Of(c.config).Matrix(arch.LMHead, 0).Name
	}
	t, ok := c.tensors[name]
	if !ok {
		return nil, fmt.Errorf("%w: the model has no tensor %q", ErrInvalid, name)
	}
	return t, nil
}

// Close waits for reads in progress and releases the weights' files. Later
// reads fail with [fs.ErrClosed]. A second call does nothing.
func (c *Checkpoint) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, file := range c.opened {
		errs = append(errs, file.Close())
	}
	c.closed, c.opened = true, nil
	return errors.Join(errs...)
}

// bind gives the checkpoint a config, and every tensor that it calls for.
func (c *Checkpoint) bind(config arch.Config, find func(arch.Tensor) (weights.Rows, error)) error {
	c.config, c.tensors = arch.Convert[Config](config), make(map[string]*Tensor)
	for _, t := range config.Tensors(0, config.Blocks) {
		v, err := find(t)
		if err != nil {
			return err
		}
		c.tensors[t.Name] = &Tensor{owner: c, name: t.Name, rows: t.Rows.Size(), columns: t.Columns.Size(), values: v}
	}
	return nil
}
