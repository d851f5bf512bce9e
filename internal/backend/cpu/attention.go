package cpu

import (
	"math"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
)

// attention is the job of one block's attention. A task is one head of one
// segment; a head's tasks are consecutive, so its pages stay in one core's cache.
type attention struct {
	b      *Backend
	block  int
	scale  float32
	noBias [simd.Strip]float32
}

func (b *Backend) attend(block int) {
	a := &b.attention
	a.block, a.scale = block, backend.AttentionScale(b.config, b.weights.blocks[block].index)
	b.pool.run(a, b.config.Heads*len(b.plan.segments))
}

func (a *attention) do(worker, task int) {
	b, w := a.b, a.b.workers[worker]
	head, s := task/len(b.plan.segments), &b.plan.segments[task%len(b.plan.segments)]
	leaves, pages := b.cache.leaves(a.block, head), b.cycle.Runs[s.run].Pages
	headSize, tileRows := b.config.HeadSize(), b.kernels.TileRows()
	for i := 0; i < s.rows; i += tileRows {
		rows := min(tileRows, s.rows-i)
		positions := s.position + i + rows // that the tile's last row sees
		a.score(w, b.qkv.from(s.query+i, head*headSize), rows, leaves, pages[:backend.PagesFor(positions)])
		a.soften(w, rows, positions)
		a.mix(w, rows, leaves, pages, positions)
		for row := range rows {
			copy(b.attended.from(s.row+i+row, head*headSize), w.mixed.row(row))
		}
	}
}

// score multiplies queries by the keys of whole pages.
func (a *attention) score(w *worker, queries []float32, rows int, leaves []byte, pages []int32) {
	c, p := &a.b.cache, &w.product
	p.Format, p.Depth, p.Bias, p.Accumulate = c.format, c.keyDepth, &a.noBias, false
	p.Rows, p.X, p.XStride, p.DstStride = rows, queries, a.b.qkv.stride, w.scores.stride
	for first := 0; first < len(pages); first += simd.Panels {
		for i := range p.Weights {
			p.Weights[i] = c.leaf(leaves, pages[min(first+i, len(pages)-1)])
		}
		// One distance serves all three panels, which is right where a
		// sequence's pages are in order. After the last keys come values.
		p.Next = c.keyBytes
		if next := first + simd.Panels; next < len(pages) {
			p.Next = int(pages[next]-pages[first]) * c.pageStride
		}
		p.Dst = w.scores.from(0, first*backend.PageSize)
		a.b.kernels.Multiply(p)
	}
}

// soften turns each row's scores into weights, which are 0 for later positions.
// The division by their sum is left to mix, where there are fewer values.
func (a *attention) soften(w *worker, rows, positions int) {
	k, masked := a.b.kernels, float32(math.Inf(-1))
	for row := range rows {
		scores := w.scores.from(row, 0)[:roundUp(positions, simd.Lanes)]
		for i := positions - rows + row + 1; i < len(scores); i++ {
			scores[i] = masked
		}
		w.reciprocals[row] = 1 / k.Exp(scores, scores, k.Max(scores), a.scale)
	}
}

func (a *attention) mix(w *worker, rows int, leaves []byte, pages []int32, positions int) {
	c, m := &a.b.cache, &w.mixture
	m.Format, m.PageBytes, m.Pages, m.Positions = c.format, c.pageStride, pages, positions
	m.Rows, m.X, m.XStride, m.Scales, m.DstStride = rows, w.scores.values, w.scores.stride, w.reciprocals, w.mixed.stride
	for from := 0; from < w.mixed.width; from += simd.MixWidth {
		m.Values, m.Dst = leaves[c.keyBytes+from/simd.Lanes*c.valuePanelBytes:], w.mixed.from(0, from)
		a.b.kernels.Mix(m)
	}
}
