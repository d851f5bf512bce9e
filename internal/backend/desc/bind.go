package desc

import (
	"maps"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/layout"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
)

// A matmul is the kernels of one layer.
type matmul struct {
	phase          backend.Phase
	columns, depth int
	norm           *kernel // nil if the layer has none
	variants       [variants]*kernel
}

// A coil is the kernels of one block.
type coil struct {
	qkv, projection, up, down       matmul
	flashAttention, decodeAttention *kernel
	qkNorm, mergeAttention          *kernel // nil where the model needs none
}

func (c *coil) matmuls() [4]*matmul { return [...]*matmul{&c.qkv, &c.projection, &c.up, &c.down} }

// boundKernels holds nil for those that a back end does without.
type boundKernels struct {
	embed       *kernel
	coils       []coil
	lmHead      matmul
	selectPicks *kernel

	scoreTargets, scoreStats, score *kernel

	decode8, decode16        *kernel // the decode megakernel's builds, for partitions of up to 8 and 16 rows
	prompt, mixed            *kernel // the prompt megakernel's builds: for prompts alone, and with rows that decode
	hopperLogit, hopperScore *kernel // in place of the LM head's GEMMs, and of scoreStats
	readMemory               *kernel
}

// A binder makes kernels, and keeps the first error.
type binder struct {
	*Backend
	programs programs
	buffers  arguments // that every kernel may name
	err      error
}

// bind makes every kernel. A parameter gets the work buffer, the tensor or the
// number that has its name.
func (b *Backend) bind(p programs) error {
	n := &binder{Backend: b, programs: p, buffers: arguments{
		"master": b.weights.Buffers()[0], "kv": b.buffers.kv[0], "own_report": b.buffers.report,
		"first": 0, "count": 0, "segments": 0, // these are set for each launch
	}}
	for _, w := range b.workBuffers(&b.buffers) {
		n.buffers[w.name] = *w.buffer
	}
	k := &b.kernels
	if b.embeds() {
		k.embed = n.kernel(p.rows, "embed", arguments{
			"tokens_weight": n.tensors(arch.Tokens, 0)["weight"], "positions_weight": n.tensors(arch.Positions, 0)["weight"],
		})
	}
	for block := b.first; block < b.end; block++ {
		k.coils = append(k.coils, n.coil(block))
	}
	if b.hasLMHead() {
		args, large := n.tensors(arch.LMHead, 0), p.matmuls[largeGEMM]
		args["stats"] = b.buffers.logits
		k.lmHead = n.matmul(arch.LMHead, "norm_picks", "logit", args)
		k.selectPicks = n.kernel(p.sampler, "select_picks", args)
		k.scoreTargets = n.kernel(large, "score_targets", args)
		k.scoreStats = n.kernel(large, "score_stats", args)
		k.hopperLogit = n.kernel(p.hopperLMHead, "logit", args)
		k.hopperScore = n.kernel(p.hopperLMHead, "score_stats", args)
		k.score = n.kernel(p.rows, "score", args)
	}
	k.decode8 = n.kernel(p.decode8, "decode_cycle", nil)
	k.decode16 = n.kernel(p.decode16, "decode_cycle", nil)
	k.prompt = n.kernel(p.prompt, "prompt_phases", nil)
	k.mixed = n.kernel(p.mixed, "prompt_phases", nil)
	k.readMemory = n.kernel(p.rows, "read_memory", arguments{"memory": noBuffer(), "sink": b.buffers.plan})
	return n.err
}

func (n *binder) coil(block int) coil {
	common := arguments{
		"kv":       n.Backend.buffers.kv[(block-n.first)/n.kvBlocks],
		"kv_block": (block - n.first) % n.kvBlocks,
		"scale":    backend.AttentionScale(n.model, block),
		"windowed": min(n.arch.Window.Of(block), 1),
	}
	bind := func(layer arch.Layer) matmul {
		args := n.tensors(layer, block)
		maps.Copy(args, common)
		return n.matmul(layer, "norm", "coil_"+layer.String(), args)
	}
	c := coil{
		qkv: bind(arch.QKV), projection: bind(arch.Projection), up: bind(arch.Up), down: bind(arch.Down),
		flashAttention:  n.kernel(n.programs.flashAttention, "flash_attention", common),
		decodeAttention: n.kernel(n.programs.decodeAttention, "decode_attention", common),
	}
	if n.splitsKV() && n.path != tuning.Serial {
		c.mergeAttention = n.kernel(n.programs.decodeAttention, "merge_attention", common)
	}
	if n.model.QKNorm {
		maps.Copy(common, n.tensors(arch.QKV, block))
		c.qkNorm = n.kernel(n.programs.rows, "qk_norm", common)
	}
	return c
}

// tensors returns a layer's views of the master, by the names of their parts.
// Those that the model lacks are null.
func (n *binder) tensors(layer arch.Layer, block int) arguments {
	args := make(arguments)
	for part := range arch.Parts {
		args[part.String()] = noBuffer()
		if t, ok := n.arch.Tensor(arch.Role{Layer: layer, Part: part}, block); ok {
			args[part.String()] = n.weights.View(t.Name)
		}
	}
	return args
}

func (n *binder) matmul(layer arch.Layer, normName, name string, args arguments) matmul {
	m := matmul{phase: backend.PhaseOf(layer), columns: layout.Padded(n.matrix(layer).Rows), depth: layout.Padded(n.matrix(layer).Columns)}
	_, hasNorm := n.arch.Tensor(arch.Role{Layer: layer, Part: arch.Gain}, 0)
	if hasNorm {
		m.norm = n.kernel(n.programs.rows, normName, args)
	}
	for variant, p := range n.programs.matmuls {
		own := maps.Clone(args)
		if layer.InBlock() {
			for _, name := range unusedArguments(layer, variant, hasNorm) {
				own[name] = noBuffer()
			}
		}
		m.variants[variant] = n.kernel(p, name, own)
	}
	return m
}

// unusedArguments lists what a variant of a coil's matmul does not read. Those are
// passed as null, since each buffer adds to the cost of a launch.
func unusedArguments(layer arch.Layer, variant int, hasNorm bool) []string {
	switch {
	case variant == gemv && layer == arch.QKV:
		return []string{"normed"}
	case variant == gemv:
		return []string{"normed", "plan"}
	case hasNorm:
		return []string{"residual", "gain", "shift"}
	}
	return nil
}

func noBuffer() *cl.MemObject { return nil }

// kernel returns nil if the program was not built.
func (n *binder) kernel(p *program, name string, args arguments) *kernel {
	if n.err != nil || p == nil || p.built == nil {
		return nil
	}
	all := maps.Clone(n.buffers)
	maps.Copy(all, args)
	var k *kernel
	k, n.err = n.newKernel(p, name, all)
	return k
}
