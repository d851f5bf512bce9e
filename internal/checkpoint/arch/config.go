// Package arch describes a model's architecture once: its settings, and the
// table of its tensors with their roles and shapes.
//
// Checkpoint loading, the master's layout, the CPU's packing, kernel binding,
// random weights, the profiler's costs and the split into stages all read that
// table. Package family says where each role's values are in a checkpoint's files.
package arch

import (
	"cmp"
	"fmt"
	"math"
	"reflect"

	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// Config has the fields of model.Config, which documents them. It is declared
// again because package model imports this one. A test holds the two alike.
type Config struct {
	Vocab, Context, Width, Heads, Blocks, Inner int

	Epsilon    float64
	Activation Activation

	UnscaledAttention, ScaleByBlock, UntiedHead bool

	StartToken, EndToken int

	KVHeads, HeadWidth int
	Rotary             Rotary
	Window             Window

	RMSNorm, QKNorm, GatedMLP, ParallelResidual bool

	NoQKVBias, NoProjectionBias, NoMLPBias bool
}

// Of returns the Config that a model.Config stands for.
func Of(modelConfig any) Config { return Convert[Config](modelConfig) }

// Convert copies a Config into a model.Config, or back. Go's own conversion
// cannot, since each has its own type for an enum.
func Convert[To any](config any) (to To) {
	from := reflect.ValueOf(config)
	for field, value := range reflect.ValueOf(&to).Elem().Fields() {
		value.Set(from.FieldByName(field.Name).Convert(field.Type))
	}
	return to
}

// HeadSize returns the width of one attention head.
func (c Config) HeadSize() int {
	if c.HeadWidth > 0 {
		return c.HeadWidth
	}
	return c.Width / c.Heads
}

// KeyHeads returns the number of heads of keys, and of values.
func (c Config) KeyHeads() int { return cmp.Or(c.KVHeads, c.Heads) }

// Activation is the non-linearity of the MLP.
type Activation int

// The activations, numbered as in package model.
const (
	GELUTanh Activation = iota
	GELUErf
	ReLU
	SiLU
	Activations // their number
)

func (a Activation) String() string { return [...]string{"gelu_tanh", "gelu_erf", "relu", "silu"}[a] }

// Bounds on a Config. They are far above any small model, and keep ids, positions
// and the product of two sizes from overflowing.
const (
	MaxSize   = 1 << 24
	MaxBlocks = 1 << 12
)

// Validate returns an error that names the first field out of range. If keys has
// the address of that field, the error also names the file's key that set it.
func (c *Config) Validate(keys map[any]string) error {
	label := func(name string, field any) string {
		if key, ok := keys[field]; ok {
			return fmt.Sprintf("%s (%s)", name, key)
		}
		return name
	}
	for _, size := range []struct {
		name  string
		field *int
		max   int
	}{
		{"Vocab", &c.Vocab, MaxSize},
		{"Context", &c.Context, MaxSize},
		{"Width", &c.Width, MaxSize},
		{"Heads", &c.Heads, MaxSize},
		{"Blocks", &c.Blocks, MaxBlocks},
		{"Inner", &c.Inner, MaxSize},
	} {
		if *size.field < 1 || *size.field > size.max {
			return weights.Invalid("%s is %d; it must be from 1 to %d", label(size.name, size.field), *size.field, size.max)
		}
	}
	switch {
	case c.HeadWidth == 0 && c.Width%c.Heads != 0:
		return weights.Invalid("%s is %d, which does not divide %s, %d", label("Heads", &c.Heads), c.Heads, label("Width", &c.Width), c.Width)
	case c.HeadWidth < 0 || c.HeadWidth > MaxSize/c.Heads:
		return weights.Invalid("%s is %d; it must be from 1 to %d", label("HeadWidth", &c.HeadWidth), c.HeadWidth, MaxSize/c.Heads)
	case c.KVHeads < 0 || c.Heads%c.KeyHeads() != 0:
		return weights.Invalid("%s is %d, which does not divide %s, %d", label("KVHeads", &c.KVHeads), c.KVHeads, label("Heads", &c.Heads), c.Heads)
	case !(c.Epsilon >= 0 && c.Epsilon <= math.MaxFloat32):
		return weights.Invalid("%s is %g; it must be finite and not negative", label("Epsilon", &c.Epsilon), c.Epsilon)
	case c.Activation < 0 || c.Activation >= Activations:
		return weights.Invalid("there is no Activation %d", int(c.Activation))
	case min(c.StartToken, c.EndToken) < -1 || max(c.StartToken, c.EndToken) >= c.Vocab:
		return weights.Invalid("StartToken is %d and EndToken is %d; each must be -1 or an id below %d", c.StartToken, c.EndToken, c.Vocab)
	}
	return cmp.Or(c.Rotary.validate(c.HeadSize(), label), c.Window.validate(label))
}
