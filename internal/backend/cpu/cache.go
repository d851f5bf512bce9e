package cpu

import (
	"math"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/model"
)

// A page's positions are the lanes of a panel.
const _ = uint(backend.PageSize-simd.PagePositions) + uint(simd.PagePositions-backend.PageSize)

// A cache holds the KV pages, as [page][block][head]leaf, so that the pages in
// use can lie in a few of the system's huge ones. A leaf is one head's part of a page, laid out as
// the panels that attention multiplies by:
//
//	keys    [head size][position]
//	values  [head size / 16][position][16]
type cache struct {
	format          simd.Format // F32 with those weights, otherwise F16
	memory          []byte
	blocks, heads   int
	pages           int
	keyDepth        int // the head size, padded
	keyBytes        int
	valuePanelBytes int
	leafBytes       int
	pageStride      int
}

func newCache(m model.Config, config backend.Config) cache {
	first, end := config.Range(m)
	c := cache{format: simd.F16, blocks: end - first, heads: m.Heads}
	if config.Weights == model.F32 {
		c.format = simd.F32
	}
	c.keyDepth = c.format.Depth(m.HeadSize())
	c.keyBytes = c.format.PanelBytes(c.keyDepth)
	c.valuePanelBytes = c.format.PanelBytes(backend.PageSize)
	c.leafBytes = c.keyBytes + divideUp(m.HeadSize(), simd.MixWidth)*simd.MixPanels*c.valuePanelBytes
	// An odd number of leaves spreads one head's over the cache's sets.
	c.pageStride = (c.blocks*c.heads | 1) * c.leafBytes
	c.pages = config.Pages(m, int64(c.pageStride), spareBytes())
	return c
}

// spareBytes returns what KV pages may take when the user sets no limit. Cached
// prefixes fill it in time, and the host program needs memory too.
func spareBytes() int64 {
	const unknown = 1 << 30
	if total := systemMemory(); total > 0 {
		return min(total/8, math.MaxInt/4)
	}
	return min(unknown, math.MaxInt/4)
}

// leaves returns the memory from one head's leaf of page 0 on. Blocks count from the back end's first.
func (c *cache) leaves(block, head int) []byte {
	return c.memory[(block*c.heads+head)*c.leafBytes:]
}

func (c *cache) leaf(leaves []byte, page int32) []byte {
	return leaves[int(page)*c.pageStride:][:c.leafBytes]
}

func (c *cache) copyPage(from, to int32) {
	copy(c.memory[int(to)*c.pageStride:], c.memory[int(from)*c.pageStride:][:c.pageStride])
}

// store moves the keys and values among a strip of the QKV product's outputs to
// their pages.
func (b *Backend) store(w *worker, block, firstRow, endRow, column int) {
	c, width, headSize := &b.cache, b.config.Width, b.config.HeadSize()
	end := min(column+simd.Strip, 3*width)
	for column = max(column, width); column < end; {
		head, from := column%width/headSize, column%headSize
		n, isKey := min(headSize-from, end-column), column < 2*width
		leaves := c.leaves(block, head)
		for row := firstRow; row < endRow; row++ {
			at := b.plan.places[row]
			leaf, src := c.leaf(leaves, at.page), b.qkv.from(row, column)[:n]
			if c.format == simd.F32 {
				storeIn(simd.View[float32](leaf), c.keyDepth, isKey, int(at.position), from, src)
			} else {
				b.kernels.ToF16(w.halves[:], src)
				storeIn(simd.View[uint16](leaf), c.keyDepth, isKey, int(at.position), from, w.halves[:n])
			}
		}
		column += n
	}
}

// storeIn writes part of a key or a value, from one of its dimensions on.
func storeIn[T any](leaf []T, keyDepth int, isKey bool, position, from int, src []T) {
	position %= backend.PageSize
	if isKey {
		simd.Scatter(leaf[from*simd.Lanes+position:], src)
		return
	}
	values := leaf[keyDepth*simd.Lanes:]
	for len(src) > 0 {
		panel, lane := from/simd.Lanes, from%simd.Lanes
		n := copy(values[(panel*backend.PageSize+position)*simd.Lanes:][lane:simd.Lanes], src)
		from, src = from+n, src[n:]
	}
}
