package desc

// This file divides decode attention among groups. See kernels/ops/decode_attention.h.

const (
	// longContext is the longest that one group takes whole.
	longContext = 1024
	// leastSplit and mostSplits bound the parts of a longer one, in positions and in number.
	leastSplit = 256
	mostSplits = 32
	// mostSoloSplits bounds the setting solo_splits.
	mostSoloSplits = 8
)

func (d *design) splitsKV() bool { return d.positions() > longContext }

// oneRowSplits returns the most groups that share a head in the one-row megakernel.
func (d *design) oneRowSplits(setting int) int {
	if d.splitsKV() {
		return setting * mostSplits / mostSoloSplits
	}
	return setting
}

// splitKVBytes is room for the splits' results. Rows are split only while each split has a compute unit.
func (d *design) splitKVBytes() int {
	if !d.splitsKV() {
		return 0
	}
	return d.fusedGroups() * d.sizes.attentionWidth / 2 * 16
}

// divideAttention divides the attention of so many rows, the longest of which has so many
// positions. A group takes as few heads as gives each compute unit one task at most, but no more than
// mostHeads; with grouped-query attention, only heads that share their keys. Idle units then take splits.
func (d *design) divideAttention(rows, longest, mostHeads int) planDivision {
	wanted, units, sharing := 1, d.fusedGroups(), d.model.Heads/d.arch.KeyHeads()
	if longest > longContext {
		wanted = min(ceil(longest, leastSplit), mostSplits)
	}
	heads := 1
	tasks := func() int { return max(rows, 1) * ceil(d.model.Heads, heads) }
	for more := 2; more <= mostHeads && tasks()*wanted > units; more++ {
		if sharing%more == 0 || sharing == 1 && (more == 2 || more == 4) {
			heads = more
		}
	}
	return planDivision{heads: int32(heads), splits: int32(max(min(wanted, units/tasks()), 1))}
}

// planAttention divides it for both ways in which the cycle may run.
func (b *Backend) planAttention(header *planHeader, rows []planRow, decodeRows []int32, o *planSummary) {
	longest := 0
	for _, row := range decodeRows {
		longest = max(longest, int(rows[row].position)+1)
	}
	// Each head needs a team of 8 items. A group of one item takes one whole head.
	teams := b.kernels.coils[0].decodeAttention.group / 8
	switch {
	case teams == 0:
		o.attention = planDivision{1, 1}
	case b.arch.KeyHeads() == b.model.Heads:
		o.attention = b.divideAttention(len(decodeRows), longest, 1)
	default:
		o.attention = b.divideAttention(len(decodeRows), longest, min(teams, 8))
	}
	header.coilAttention = o.attention
	if k := b.kernels.manyRows; k != nil && len(rows) <= b.settings["batch_rows"] {
		for i := range rows {
			longest = max(longest, int(rows[i].position)+1)
		}
		header.fusedAttention = b.divideAttention(len(rows), longest, min(k.group/8, 8))
	}
}
