package desc

// This file is the host's side of kernels/fused/prompt.cl, which runs the blocks of
// every cycle that is too large for the decode megakernel, on an NVIDIA H100 or H200.

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/layout"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
)

// A promptStep is one of a block's phases in the megakernel.
type promptStep struct {
	macro string
	phase backend.Phase // that a profile counts it in
}

// promptSteps lists a block's phases in the order in which they run.
func (d *design) promptSteps() []promptStep {
	upNorm := promptStep{"PHASE_UP_NORM", backend.Up}
	steps := []promptStep{{"PHASE_QKV_NORM", backend.QKV}, {"PHASE_QKV", backend.QKV}}
	if d.model.QKNorm {
		steps = append(steps, promptStep{"PHASE_QK_NORM", backend.QKV})
	}
	steps = append(steps, promptStep{"PHASE_ATTENTION", backend.Attention})
	if projection := (promptStep{"PHASE_PROJECTION", backend.Projection}); d.model.ParallelResidual {
		steps = append(steps, upNorm, projection)
	} else {
		steps = append(steps, projection, upNorm)
	}
	return append(steps, promptStep{"PHASE_UP", backend.Up}, promptStep{"PHASE_DOWN", backend.Down})
}

const (
	hopperGroup         = 3 * 128 // two consumer warpgroups and a producer
	hopperConsumerWarps = 8
	hopperTileRows      = 128
	hopperTileColumns   = 256 // the most that one wgmma takes
	hopperColumnStep    = 32  // between the widths of tiles
	hopperLeastRun      = 2   // the fewest rows of a sequence that take flash attention
	hopperMaxSplits     = 4
	hopperMapBytes      = 15 * 128 // the tensor maps of pipeline.h, which checks this
)

// isHopper reports whether the device and the model suit the Hopper kernels. They find
// every tensor and page from two pointers, as the other megakernels do.
func (d *design) isHopper() bool {
	return d.vendor == 90 && d.sizes.headSize <= 128 && len(d.master.Buffers) == 1
}

func (d *design) usesHopper() bool {
	return d.isHopper() && d.kvBlocks == d.end-d.first && d.settings["hopper"] > 0 && !d.hopperFailed
}

func (d *design) hopperPrograms(p *programs) {
	if !d.usesHopper() {
		return
	}
	var widths []string
	for n := hopperColumnStep; n <= hopperTileColumns; n += hopperColumnStep {
		widths = append(widths, fmt.Sprintf("X(%d)", n))
	}
	c := constants{
		"WEIGHT_BOX": hopperColumnStep, "TILE_WIDTHS(X)": strings.Join(widths, " "),
		"PHASES": len(d.steps), "PHASE_QK_NORM": -1, "QUANTISED": d.dequantises(),
	}
	for i, step := range d.steps {
		c[step.macro] = i
	}
	p.prompt, p.mixed = d.hopperProgram("fused/prompt.cl", c), d.hopperProgram("fused/prompt.cl", c)
	p.prompt.constants["DECODES"], p.mixed.constants["DECODES"] = false, true
	// An f16 copy of a quantised LM head would undo much of the saving, so that one takes the mma.sync GEMM.
	if d.hasLMHead() && !d.formats[arch.LMHead].Quantised() {
		p.hopperLMHead = d.hopperProgram("ops/hopper/logit.cl", constants{"WEIGHT_BOX": "TILE_COLUMNS", "TILE_WIDTHS(X)": "X(TILE_COLUMNS)"})
		p.hopperLMHead.segment = hopperTileColumns
	}
}

func (d *design) hopperProgram(file string, own constants) *program {
	c := d.megakernelConstants()
	maps.Copy(c, own)
	c["TILE_ROWS"], c["TILE_COLUMNS"] = hopperTileRows, hopperTileColumns
	c["CONSUMER_WARPS"], c["TENSOR_MAP_BYTES"] = hopperConsumerWarps, hopperMapBytes
	return &program{files: []string{file}, group: hopperGroup, constants: c, hopper: true}
}

// splitKBytes is room for the sums of split-K, which gives a group one tile at most.
func (d *design) splitKBytes() int {
	if !d.isHopper() {
		return 0
	}
	return d.fusedGroups() * hopperTileRows * hopperTileColumns * 4
}

// dequantises reports whether any of a block's matrices is quantised.
func (d *design) dequantises() bool {
	return slices.ContainsFunc(arch.BlockLayers(), func(layer arch.Layer) bool { return d.formats[layer].Quantised() })
}

// dequantisedBytes is room for one block's matrices as f16.
func (d *design) dequantisedBytes() (bytes int) {
	if !d.dequantises() {
		return 0
	}
	for _, layer := range arch.BlockLayers() {
		t := d.matrix(layer)
		bytes += quant.F16.ValueBytes(layout.Padded(t.Rows) * layout.Padded(t.Columns))
	}
	return bytes
}

// promptKernel returns the build of the prompt megakernel that a cycle needs. It is nil where the GEMV
// takes the cycle, or the Hopper kernels are not in use. Only the mixed build has decode attention, so
// the other gets a cycle only if all its runs are long enough for flash attention.
func (b *Backend) promptKernel(c *backend.Cycle, rows int) *kernel {
	switch {
	case rows <= b.settings["vector_rows"]:
		return nil
	case slices.ContainsFunc(c.Runs, func(run backend.Run) bool { return len(run.Tokens) < hopperLeastRun }):
		return b.kernels.mixed
	}
	return b.kernels.prompt
}

// planPrompt fills in the part of a plan that only the prompt megakernel reads.
func (b *Backend) planPrompt(header *planHeader, c *backend.Cycle, o *planSummary) {
	firstPicked := 0
	if b.hasLMHead() {
		firstPicked = o.rows
		for i := range c.Picks {
			firstPicked = min(firstPicked, c.Picks[i].Row)
		}
	}
	header.tileCount, header.firstPicked = int32(o.tiles), int32(firstPicked)
	o.phases = len(b.steps) * (b.end - b.first)
	layers := b.kernels.coils[0].matmuls()
	for i := range header.splits {
		m, rows := layers[i%len(layers)], o.rows
		if i >= len(layers) {
			rows -= firstPicked
		}
		columns, splits := b.chooseTiling(rows, m.columns, m.depth, m.phase)
		header.tileColumns[i], header.splits[i] = int32(columns), int32(splits)
	}
	if header.splits[len(header.splits)-1] > 1 {
		o.phases++ // to add up the last GEMM's splits
	}
}

// chooseTiling returns the tile width and the number of splits with which the
// GEMM should finish soonest. Only a GEMM that adds to the residual stream
// may be split, since the norm that follows adds up the parts.
func (d *design) chooseTiling(rows, columns, depth int, phase backend.Phase) (tileColumns, splits int) {
	// Costs in clock cycles of one compute unit.
	const (
		mmaColumn    = 4     // 128 rows × 64 deep, for each column
		copyRow      = 2.5   // 128 bytes from L2, while all units copy
		halfColumn   = 14    // the epilogue of 128 rows, for each column of f16
		floatColumn  = 30    // and of the residual stream
		splitLatency = 500   // for the norm to read one more part
		splitValue   = 0.125 // and for each of the unit's values in it
	)
	epilogueColumn := halfColumn
	if phase == backend.Projection || phase == backend.Down {
		epilogueColumn = floatColumn
	}
	least, widthStep, groups := 0.0, hopperColumnStep, d.fusedGroups()
	normFollows := phase == backend.Down || phase == backend.Projection && !d.model.ParallelResidual
	if phase == backend.Up {
		widthStep = 64 * columns / d.sizes.inner // it stores boxes of 64 results
	}
	extraSplit := splitLatency + splitValue*float64(rows*columns/groups)
	for n := widthStep; n <= hopperTileColumns; n += widthStep {
		tiles := max(ceil(rows, hopperTileRows)*ceil(columns, n), 1)
		step := max(mmaColumn*float64(n), copyRow*float64(min(rows, hopperTileRows)+n))
		for s := 1; s == 1 || normFollows && s <= min(hopperMaxSplits, depth/64) && tiles*s <= groups; s++ {
			tile := float64(ceil(depth/64, s))*step + float64(epilogueColumn*n)
			if cost := float64(ceil(tiles*s, groups))*tile + extraSplit*float64(s-1); least == 0 || cost < least {
				least, tileColumns, splits = cost, n, s
			}
		}
	}
	return tileColumns, splits
}

// attentionTileRows returns the most rows in a tile of Hopper's flash attention. A tile
// of 64 keeps only one consumer busy, but is done sooner where groups would be idle.
func (b *Backend) attentionTileRows(rows int) int {
	if ceil(rows, hopperTileRows)*b.model.Heads < b.fusedGroups() {
		return hopperTileRows / 2
	}
	return hopperTileRows
}

// promptPhase says which phase of which block the megakernel's n-th is.
func (d *design) promptPhase(n int) (backend.Phase, int) {
	switch {
	case n == 0 && d.embeds():
		return backend.Embed, 0
	case n == len(d.steps)*(d.end-d.first):
		return backend.Down, d.end - 1
	}
	return d.steps[n%len(d.steps)].phase, d.first + n/len(d.steps)
}

// launchPrompt launches embed and every coil: at once if the cycle is fused, and otherwise
// phase by phase.
func (b *Backend) launchPrompt(s *submission) {
	if s.fused {
		s.setRange(s.prompt, 0, s.phases)
		b.launchFused(s, s.prompt, promptPhases)
		return
	}
	for n := range s.phases {
		phase, block := b.promptPhase(n)
		s.setRange(s.prompt, n, 1)
		b.launch(s, s.prompt, phase, block, b.fusedGroups(), 1)
	}
}
