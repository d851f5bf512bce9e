// Package layout says where and in what form an OpenCL device holds a model's
// tensors. The loader writes them so, and the kernels are built to match.
//
// Every size is padded with zeros to a multiple of 64, each attention head on
// its own. The padding changes no result, and no kernel meets an odd size.
package layout

import (
	"fmt"

	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
)

// Align divides the offset of every tensor. It is a multiple of the alignment
// that devices ask of sub-buffers.
const Align = 4096

// Format is the type of a tensor's values. The numbers are those of
// model.Precision and of the kernels.
type Format int

// The formats.
const (
	F16 Format = iota
	F32
	Int8 // each row ends with a bfloat16 scale for each block, padded to 32 bytes
)

// RowBytes returns the length of a row of so many values.
func (f Format) RowBytes(columns int) int {
	switch f {
	case F16:
		return 2 * columns
	case F32:
		return 4 * columns
	}
	return columns + RoundUp(2*quant.Blocks(columns), 32)
}

// RoundUp returns the least multiple of step that is at least n.
func RoundUp[N int | int64](n, step N) N { return (n + step - 1) / step * step }

// A Model is what the layout depends on.
type Model struct {
	Vocab, Context, Width, Heads, Inner, Blocks int
	UntiedHead                                  bool
	Weights                                     Format
}

// Stream returns the padded width of the residual stream.
func (m Model) Stream() int { return RoundUp(m.Width, 64) }

// Head returns the padded size of an attention head.
func (m Model) Head() int { return RoundUp(m.Width/m.Heads, 64) }

// Attended returns the width of all padded heads together.
func (m Model) Attended() int { return m.Heads * m.Head() }

// Hidden returns the padded size of the MLP's hidden layer.
func (m Model) Hidden() int { return RoundUp(m.Inner, 64) }

// Logits returns the padded number of rows of the token embedding and the head.
func (m Model) Logits() int { return RoundUp(m.Vocab, 128) }

// Tables returns the format of the token embedding and the head. They stay f16
// beside int8 blocks: the last norm's outliers magnify the head's rounding.
func (m Model) Tables() Format {
	if m.Weights == Int8 {
		return F16
	}
	return m.Weights
}

// HeadName returns the name of the tensor that logits come from.
func (m Model) HeadName() string {
	if m.UntiedHead {
		return "lm_head.weight"
	}
	return "wte.weight"
}

// An Axis maps a tensor's rows or columns to the device's: each run of Run of
// them starts a new run of Padded.
type Axis struct{ Runs, Run, Padded int }

// Size returns the padded length.
func (a Axis) Size() int { return a.Runs * a.Padded }

// A Tensor is one view of the master.
type Tensor struct {
	Name          string // as in model.Checkpoint
	Rows, Columns Axis
	Format        Format

	Part   int // which of the master's buffers holds it
	Offset int64
}

// RowBytes returns the length of one of its rows.
func (t Tensor) RowBytes() int { return t.Format.RowBytes(t.Columns.Size()) }

// Bytes returns its length.
func (t Tensor) Bytes() int64 { return int64(t.Rows.Size()) * int64(t.RowBytes()) }

// BlockName returns the full name of one of a block's tensors.
func BlockName(block int, name string) string { return fmt.Sprintf("h.%d.%s", block, name) }

// tensors lists what the blocks from first up to end need. All blocks have the
// same tensors in the same order: the vectors together, so that a kernel can
// prefetch them at once, then the matrices.
func (m Model) tensors(first, end int) []Tensor {
	var (
		one      = Axis{1, 1, 1}
		stream   = Axis{1, m.Width, m.Stream()}
		hidden   = Axis{1, m.Inner, m.Hidden()}
		vocab    = Axis{1, m.Vocab, m.Logits()}
		attended = Axis{m.Heads, m.Width / m.Heads, m.Head()}
		qkv      = Axis{3 * m.Heads, attended.Run, attended.Padded}
		all      []Tensor
	)
	add := func(name string, rows, columns Axis, format Format) {
		all = append(all, Tensor{Name: name, Rows: rows, Columns: columns, Format: format})
	}
	norm := func(name string) {
		add(name+".weight", one, stream, F32)
		add(name+".bias", one, stream, F32)
	}
	bias := func(name string, out Axis) { add(name+".bias", one, out, F32) }
	matrix := func(name string, out, in Axis) { add(name+".weight", out, in, m.Weights) }
	if first == 0 {
		add("wte.weight", vocab, stream, m.Tables())
		add("wpe.weight", Axis{1, m.Context, m.Context}, stream, F32)
	}
	for block := first; block < end; block++ {
		norm(BlockName(block, "ln_1"))
		norm(BlockName(block, "ln_2"))
		bias(BlockName(block, "attn.c_attn"), qkv)
		bias(BlockName(block, "attn.c_proj"), stream)
		bias(BlockName(block, "mlp.c_fc"), hidden)
		bias(BlockName(block, "mlp.c_proj"), stream)
		matrix(BlockName(block, "attn.c_attn"), qkv, stream)
		matrix(BlockName(block, "attn.c_proj"), stream, attended)
		matrix(BlockName(block, "mlp.c_fc"), hidden, stream)
		matrix(BlockName(block, "mlp.c_proj"), stream, hidden)
	}
	if end == m.Blocks {
		norm("ln_f")
		if m.UntiedHead || first > 0 {
			add(m.HeadName(), vocab, stream, m.Tables())
		}
	}
	return all
}

// A Master is the tensors of a range of blocks, one after another.
type Master struct {
	Tensors []Tensor
	Parts   []int64 // the length of each buffer
}

// Master lays out the blocks from first up to end. It starts another part only
// where a tensor would take the present one past maxPart bytes, so a part is
// longer than that only if one tensor is.
func (m Model) Master(first, end int, maxPart int64) Master {
	master := Master{Tensors: m.tensors(first, end), Parts: []int64{0}}
	for i := range master.Tensors {
		t := &master.Tensors[i]
		t.Part = len(master.Parts) - 1
		t.Offset = RoundUp(master.Parts[t.Part], Align)
		if t.Offset > 0 && t.Offset+t.Bytes() > maxPart {
			master.Parts = append(master.Parts, 0)
			t.Part, t.Offset = t.Part+1, 0
		}
		master.Parts[t.Part] = t.Offset + t.Bytes()
	}
	return master
}

// Bytes returns the length of all parts.
func (m Master) Bytes() int64 {
	var total int64
	for _, part := range m.Parts {
		total += part
	}
	return total
}
