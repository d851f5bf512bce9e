package desc

// This file is the host's side of kernels/fused/decode, the megakernel that runs a whole
// cycle of up to about a hundred rows in one launch.

import (
	"fmt"
	"maps"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/layout"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
)

const (
	// The megakernel is built twice: for partitions of up to 8 rows, which is half an MMA's, and of up to 16.
	fewPartitionRows, mostPartitionRows = 8, 16
	// mostPartitions bounds the hand-off's buffer.
	mostPartitions = 16
	// mostGroupBytes is the most weights that a group may read for each block, with that block's share of
	// the LM head. Every partition reads all the weights, so past this a GEMM, which reads them once, is faster.
	mostGroupBytes = 1100 << 10
	// stepTiles is the most tiles that a warp multiplies at once; see weight_stream.h.
	stepTiles = 4
	// producerItems copy weights on Hopper.
	producerItems = 128
	// emptyWord is the sentinel of the hand-offs, and generations the number of their buffers that the
	// blocks take in turn; see hand_off.h.
	emptyWord, generations = 0xffffffff, 5
)

// decodePrograms describes both builds. The names of their settings start with solo_ and batch_.
func (d *design) decodePrograms(p *programs) {
	s := d.settings
	if d.fuses() && s["solo"] > 0 {
		passTiles := stepTiles
		if ceil(d.tiles(arch.Up), d.fusedGroups()) > stepTiles {
			passTiles *= 2 // fewer passes are then worth the local memory, which the ring loses
		}
		p.decode8 = d.decodeProgram("solo_", fewPartitionRows, passTiles)
	}
	if d.fuses() && s["batch_rows"] > 0 {
		p.decode16 = d.decodeProgram("batch_", mostPartitionRows, s["batch_strip"])
	}
}

func (d *design) decodeProgram(prefix string, rows, passTiles int) *program {
	s := d.settings
	warps := min(layout.RoundUp(s[prefix+"warps"], 4), 12) // whole warpgroups; more would have too few registers
	// The copies in flight; see weight_stream.h. With few weights for each group, one at a time keeps up.
	inBlock, _ := d.blockBytes()
	paced := 3
	if inBlock <= d.fusedGroups()*(150<<10) {
		paced = 1
	}
	c := constants{
		"TILE_ROWS": rows, "STEP": stepTiles, "PASS_TILES": min(passTiles, warps*fewPartitionRows/rows), "RING_SLOTS": s[prefix+"ring"], "PACED_SLOTS": paced,
		"EARLY": s["solo_early"]*fewPartitionRows >= rows, "PREFETCH_PAGES": s["solo_prefetch"],
		"MOST_ROWS": d.mostDecodeRows(), "MOST_SPLITS": mostSplits, "HAND_OFF_BYTES": d.handOffBytes(),
		"EMPTY": fmt.Sprintf("%#xu", uint32(emptyWord)), "GENERATIONS": generations,
	}
	maps.Copy(c, d.megakernelConstants())
	p := &program{files: []string{"fused/decode/megakernel.cl"}, group: 32 * warps, constants: c, rows: rows, optional: prefix}
	if d.usesHopper() {
		p.hopper, p.producer, p.group = true, producerItems, p.group+producerItems
	}
	return p
}

// blockBytes returns the size of one block's weights, and the LM head's divided by the number of blocks.
func (d *design) blockBytes() (inBlock, ofLMHead int) {
	for _, layer := range arch.BlockLayers() {
		inBlock += int(d.matrix(layer).Bytes())
	}
	return inBlock, int(d.matrix(arch.LMHead).Bytes()) / d.model.Blocks
}

// partitionLimit returns the most partitions that are worth having.
func (d *design) partitionLimit() int {
	inBlock, ofLMHead := d.blockBytes()
	groupBytes := mostGroupBytes
	if d.isHopper() && d.dequantises() {
		groupBytes *= 2 // that GEMM first writes the weights as f16, and then reads them again
	}
	return max(min(d.fusedGroups()*groupBytes/(inBlock+ofLMHead), d.fusedGroups(), mostPartitions), 1)
}

// mostDecodeRows returns the rows of the largest cycle that the megakernel takes under any settings.
func (d *design) mostDecodeRows() int {
	if d.path != tuning.Tensor {
		return 0
	}
	return d.partitionLimit() * mostPartitionRows
}

// handOffBytes bounds the size of the struct HandOff in hand_off.h, which checks it.
func (d *design) handOffBytes() int {
	if d.path != tuning.Tensor {
		return 0
	}
	const taskHeads, mostItems = 8, 384
	s, groups := d.sizes, layout.RoundUp(d.fusedGroups(), 8)
	rowWords := 2*s.width + 2*(s.attentionWidth/2+s.kvWidth) + s.attentionWidth/2 + s.inner/2
	return 4 * ((generations+1)*(d.mostDecodeRows()*rowWords+groups*taskHeads*(s.headSize/2+4)) + groups*mostItems*4)
}

// A partitioning divides a cycle's rows, and the groups with them.
type partitioning struct{ rows, groups int } // of each partition; the last may have fewer rows

// partition returns the partitioning, with at most mostRows each, that should be fastest, or false if there is
// none. A group reads its share of the weights, and all the inputs of its partition's rows.
func (d *design) partition(rows, mostRows int) (best partitioning, ok bool) {
	// A block's weights mostly arrive while the group waits for its inputs, so a byte of them costs less.
	const blockWeightCost = 0.4
	// The 16-row build takes as much longer as this many more rows would.
	const largerBuildRows = 2.5
	inBlock, ofLMHead := d.blockBytes()
	weightCost := blockWeightCost*float64(inBlock) + float64(ofLMHead)
	rowCost := float64(2*4*d.sizes.width + 2*d.sizes.attentionWidth + 2*d.sizes.inner)
	limit, least := d.partitionLimit(), 0.0
	for count := ceil(rows, mostRows); count <= limit; count++ {
		p := partitioning{rows: ceil(rows, count)}
		p.groups = d.fusedGroups() / ceil(rows, p.rows)
		cost := weightCost/float64(p.groups) + rowCost*float64(p.rows)
		if p.rows > fewPartitionRows {
			cost += rowCost * largerBuildRows
		}
		if !ok || cost < least {
			best, ok, least = p, true, cost
		}
		if p.rows == 1 {
			break
		}
	}
	return best, ok
}

// tiles returns how many tiles of 8 columns a layer's matmul has.
func (d *design) tiles(layer arch.Layer) int { return layout.Padded(d.matrix(layer).Rows) / 8 }

// groupTiles returns the most tiles that one of a partition's groups takes, in each matmul from QKV to the LM head.
//
// A matmul keeps to as few groups as DOWN has, if that gives each no more than stepTiles. Fewer groups then poll
// its inputs, and the others are free to load keys and values for attention.
func (d *design) groupTiles(groups int) (each [5]int32) {
	downGroups := ceil(d.tiles(arch.Down), ceil(d.tiles(arch.Down), groups))
	for i := range each {
		tiles := d.tiles(arch.QKV + arch.Layer(i))
		if each[i] = int32(ceil(tiles, downGroups)); each[i] > stepTiles {
			each[i] = int32(ceil(tiles, groups))
		}
	}
	return each
}

// planDecode chooses the build of the megakernel for a cycle, if one suits it, and fills in
// the part of the plan that only the megakernel reads.
func (b *Backend) planDecode(header *planHeader, c *backend.Cycle, rows []planRow, o *planSummary) {
	if o.rows == 0 || o.picks[hiddenPicks] > 0 {
		return
	}
	decode8, decode16 := b.kernels.decode8, b.kernels.decode16
	mostRows := mostPartitionRows
	if decode16 == nil || o.rows > b.settings["batch_rows"] {
		if mostRows = fewPartitionRows; decode8 == nil || o.rows > fewPartitionRows {
			return
		}
	}
	p, ok := b.partition(o.rows, mostRows)
	if !ok {
		return
	}
	if o.decode = decode16; decode8 != nil && p.rows <= fewPartitionRows {
		o.decode = decode8
	}
	longest := 0
	for i := range rows {
		longest = max(longest, int(rows[i].position)+1)
	}
	warps := (o.decode.group - o.decode.producer) / 32
	header.decodeAttention = b.divideAmongWarps(p.rows, longest, p.groups, warps, b.mostGroupSplits())
	header.partitionRows, header.partitionGroups = int32(p.rows), int32(p.groups)
	if header.groupTiles = b.groupTiles(p.groups); len(c.Picks) == 0 {
		header.groupTiles[arch.LMHead-arch.QKV] = 0
	}
	if len(c.Runs) < o.rows {
		header.hasPrompts = 1
	}
}
