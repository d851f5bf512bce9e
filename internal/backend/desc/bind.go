package desc

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/layout"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// A step is a kernel with its arguments set. The kernel is nil where a back end
// does without it.
type step struct {
	kernel *cl.Kernel
	*program
}

// A productStep has a step for each shape.
type productStep struct {
	shapes  [shapes]step
	columns int
}

// A coil is the kernels of one block.
type coil struct {
	qkvNorm, upNorm              step
	qkv, projection, up, down    productStep
	attentionRow, attentionTiled step
}

type boundKernels struct {
	embed       step
	coils       []coil
	normPicks   step
	logit       productStep
	selectPicks step

	scoreTargets, scoreSegments, judge step

	solo, batch step
	readMemory  step
}

// A binder makes steps, and keeps the first error.
type binder struct {
	*Backend
	programs programs
	err      error
}

// perLaunch stands for an integer argument that is set before each launch.
const perLaunch = 0

func (b *Backend) bind(p programs) error {
	n := &binder{Backend: b, programs: p}
	k, m, view := &b.kernels, &b.buffers, b.weights.View

	if b.embeds() {
		k.embed = n.step(p.rows, "embed", m.plan, m.history, view("wte.weight"), view("wpe.weight"), m.residual)
	}
	for block := b.first; block < b.end; block++ {
		k.coils = append(k.coils, n.coil(block))
	}
	if b.answers() {
		head, large := view("lm_head.weight"), p.products[largeShape]
		k.normPicks = n.step(p.rows, "norm_picks", m.plan, m.residual, view("ln_f.weight"), view("ln_f.bias"), m.normed, m.report)
		k.logit = n.product("logit", b.sizes.Logits(), perLaunch, perLaunch, m.normed, head, m.logits)
		k.selectPicks = n.step(p.sampler, "select_picks", perLaunch, m.plan, m.logits, m.history, m.biases, m.adjusted, m.report)
		k.scoreTargets = n.step(large, "score_targets", perLaunch, perLaunch, m.plan, m.normed, head, m.targetLogits)
		k.scoreSegments = n.step(large, "score_segments", perLaunch, perLaunch, m.plan, m.normed, head, m.targetLogits, m.logits)
		k.judge = n.step(p.rows, "judge", perLaunch, b.segments(large), m.plan, m.targetLogits, m.logits, m.report)
	}
	master := b.weights.Buffers()[0]
	k.solo = n.step(p.solo, "solo_cycle", m.plan, master, m.kv[0], m.mail, m.logits, m.history, m.biases, m.adjusted, m.report)
	k.batch = n.step(p.batch, "batch_cycle", m.plan, master, m.kv[0], m.residual, m.normed, m.queries, m.attended,
		m.hidden, m.logits, m.history, m.biases, m.adjusted, m.report)
	k.readMemory = n.step(p.rows, "read_memory")
	return n.err
}

func (n *binder) coil(block int) coil {
	view := func(name string) *cl.MemObject { return n.weights.View(layout.BlockName(block, name)) }
	p, m, s := n.programs, &n.buffers, n.sizes
	kv, layer := m.kv[(block-n.first)/n.kvBlocks], (block-n.first)%n.kvBlocks
	attention := []any{m.plan, m.queries, kv, layer, n.attentionScale(block), m.attended}
	return coil{
		qkvNorm: n.step(p.rows, "norm", m.residual, view("ln_1.weight"), view("ln_1.bias"), m.normed),
		qkv: n.product("coil_qkv", 3*s.Attended(), m.plan, vector{m.residual}, vector{view("ln_1.weight")},
			vector{view("ln_1.bias")}, tiled{m.normed}, view("attn.c_attn.weight"), view("attn.c_attn.bias"), m.queries, kv, layer),
		attentionRow:   n.step(p.attentionRow, "attention_row", attention...),
		attentionTiled: n.step(p.attentionTiled, "attention_tiled", attention...),
		projection: n.product("coil_projection", s.Stream(), tiled{m.plan}, m.attended,
			view("attn.c_proj.weight"), view("attn.c_proj.bias"), m.residual),
		upNorm: n.step(p.rows, "norm", m.residual, view("ln_2.weight"), view("ln_2.bias"), m.normed),
		up: n.product("coil_up", s.Hidden(), tiled{m.plan}, vector{m.residual}, vector{view("ln_2.weight")},
			vector{view("ln_2.bias")}, tiled{m.normed}, view("mlp.c_fc.weight"), view("mlp.c_fc.bias"), m.hidden),
		down: n.product("coil_down", s.Stream(), tiled{m.plan}, m.hidden,
			view("mlp.c_proj.weight"), view("mlp.c_proj.bias"), m.residual),
	}
}

func (d *design) attentionScale(block int) float32 { return backend.AttentionScale(d.model, block) }

// segments returns the number of summaries that a program makes of a row of logits.
func (d *design) segments(p *program) int {
	segment, _ := p.constants["SEGMENT"].(int)
	return d.sizes.Logits() / segment
}

// These arguments of a product are for the vector shape alone, or for the others.
// Elsewhere they are null, since each buffer adds to the cost of a launch.
type (
	vector struct{ buffer *cl.MemObject }
	tiled  struct{ buffer *cl.MemObject }
)

func (n *binder) product(name string, columns int, args ...any) productStep {
	product := productStep{columns: columns}
	for shape, p := range n.programs.products {
		own := slices.Clone(args)
		for i, arg := range args {
			switch arg := arg.(type) {
			case vector:
				own[i] = bufferIf(shape == vectorShape, arg.buffer)
			case tiled:
				own[i] = bufferIf(shape != vectorShape, arg.buffer)
			}
		}
		product.shapes[shape] = n.step(p, name, own...)
	}
	return product
}

func bufferIf(wanted bool, buffer *cl.MemObject) *cl.MemObject {
	if wanted {
		return buffer
	}
	return nil
}

func (n *binder) step(p *program, name string, args ...any) step {
	if n.err != nil || p == nil || p.built == nil {
		return step{}
	}
	kernel, err := p.built.CreateKernel(name)
	if err != nil {
		n.err = err
		return step{}
	}
	n.owned = append(n.owned, kernel)
	n.err = cmp.Or(n.checkFit(kernel, p), setArgs(kernel, args...))
	return step{kernel, p}
}

// checkFit compares a kernel with the device's limits. NVIDIA's driver reports
// lower ones than it keeps to, and refuses what does not fit when it builds.
func (d *design) checkFit(kernel *cl.Kernel, p *program) error {
	switch device := d.device.cl; {
	case device.ComputeCapability > 0:
	case p.group > kernel.MaxWorkGroupSize:
		return fmt.Errorf("%w: %s wants %d items in a group, and %s allows it %d",
			tuning.ErrUnfit, kernel.Name, p.group, device.Name, kernel.MaxWorkGroupSize)
	case kernel.LocalMemSize > device.LocalMemSize:
		return fmt.Errorf("%w: %s wants %d bytes of local memory, and %s has %d",
			tuning.ErrUnfit, kernel.Name, kernel.LocalMemSize, device.Name, device.LocalMemSize)
	}
	return nil
}

func setArgs(kernel *cl.Kernel, args ...any) error {
	for i, arg := range args {
		var err error
		switch value := arg.(type) {
		case *cl.MemObject:
			err = kernel.SetArgBuffer(i, value)
		case int:
			err = kernel.SetArgInt32(i, int32(value))
		case float32:
			err = kernel.SetArgFloat32(i, value)
		default:
			err = fmt.Errorf("argument %d of %s is a %T", i, kernel.Name, arg)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
