package cpu

import (
	"math"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
)

// attention is the job of one block's causal attention over the paged KV cache:
// softmax(Q × Kᵀ × scale) × V. It holds the scores of one tile of query rows at a
// time, which are few enough to need no online softmax.
//
// A task is one head of one segment. A head's tasks are consecutive, so its pages
// stay in one core's cache.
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
	headPages, pages := b.cache.headPages(a.block, head), b.cycle.Runs[s.run].Pages
	headSize, tileRows := b.config.HeadSize(), b.kernels.TileRows()
	for i := 0; i < s.rows; i += tileRows {
		rows := min(tileRows, s.rows-i)
		positions := s.position + i + rows // that the tile's last row sees
		a.multiplyQK(w, b.qkv.from(s.query+i, head*headSize), rows, headPages, pages[:backend.PagesFor(positions)])
		a.softmax(w, rows, positions)
		a.multiplyPV(w, rows, headPages, pages, positions)
		for row := range rows {
			copy(b.attentionOut.from(s.row+i+row, head*headSize), w.headOut.row(row))
		}
	}
}

// multiplyQK computes the scores, Q × Kᵀ, for the keys of whole pages.
func (a *attention) multiplyQK(w *worker, queries []float32, rows int, headPages []byte, pages []int32) {
	c, p := &a.b.cache, &w.matmul
	p.Format, p.Depth, p.Bias, p.Accumulate = c.format, c.keyDepth, &a.noBias, false
	p.Rows, p.X, p.XStride, p.DstStride = rows, queries, a.b.qkv.stride, w.scores.stride
	for first := 0; first < len(pages); first += simd.Panels {
		for i := range p.Weights {
			p.Weights[i] = c.headPage(headPages, pages[min(first+i, len(pages)-1)])
		}
		// Prefetch the next pages' keys, or after the last ones their values. One
		// distance serves all three panels, which is right if the pages are in order.
		p.Next = c.keyBytes
		if next := first + simd.Panels; next < len(pages) {
			p.Next = int(pages[next]-pages[first]) * c.pageStride
		}
		p.Dst = w.scores.from(0, first*backend.PageSize)
		a.b.kernels.Matmul(p)
	}
}

// softmax turns each row's scores into weights, with the causal mask. The division
// by their sum is left to multiplyPV, which has fewer numbers to divide.
func (a *attention) softmax(w *worker, rows, positions int) {
	k, masked := a.b.kernels, float32(math.Inf(-1))
	for row := range rows {
		scores := w.scores.from(row, 0)[:roundUp(positions, simd.Lanes)]
		for i := positions - rows + row + 1; i < len(scores); i++ {
			scores[i] = masked
		}
		w.reciprocals[row] = 1 / k.Exp(scores, scores, k.Max(scores), a.scale)
	}
}

// multiplyPV sums the values by their weights, P × V, and normalises the result.
func (a *attention) multiplyPV(w *worker, rows int, headPages []byte, pages []int32, positions int) {
	c, m := &a.b.cache, &w.pvMatmul
	m.Format, m.PageBytes, m.Pages, m.Positions = c.format, c.pageStride, pages, positions
	m.Rows, m.X, m.XStride, m.Scales, m.DstStride = rows, w.scores.values, w.scores.stride, w.reciprocals, w.headOut.stride
	for from := 0; from < w.headOut.width; from += simd.PVWidth {
		m.Values, m.Dst = headPages[c.keyBytes+from/simd.Lanes*c.valuePanelBytes:], w.headOut.from(0, from)
		a.b.kernels.PVMatmul(m)
	}
}
