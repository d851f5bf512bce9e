package cpu

import (
	"math"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
	"github.com/gptpipe/gptpipe/model"
)

// A page's positions are the lanes of a panel.
const _ = uint(backend.PageSize-simd.PagePositions) + uint(simd.PagePositions-backend.PageSize)

// A kvCache is the memory of the paged KV cache, as [page][block][KV head], so that
// the pages in use can lie in a few of the system's huge pages. One head's part of
// a page, a head page, is packed as the panels that attention multiplies by:
//
//	keys    [head size][position]
//	values  [head size / 16][position][16]
type kvCache struct {
	format          simd.Format // F32 with those weights, otherwise F16
	memory          []byte
	blocks, heads   int
	pages           int
	keyDepth        int // the head size, padded
	keyBytes        int
	valuePanelBytes int
	headPageBytes   int
	pageStride      int
}

func newKVCache(m model.Config, config backend.Config) kvCache {
	first, end := config.Range(m)
	c := kvCache{format: simd.Format(quant.Format(config.Weights).Unquantised()), blocks: end - first, heads: arch.Of(m).KeyHeads()}
	c.keyDepth = c.format.Depth(m.HeadSize())
	c.keyBytes = c.format.PanelBytes(c.keyDepth)
	c.valuePanelBytes = c.format.PanelBytes(backend.PageSize)
	c.headPageBytes = c.keyBytes + divideUp(m.HeadSize(), simd.PVWidth)*simd.PVPanels*c.valuePanelBytes
	// An odd number of head pages spreads one head's over the CPU cache's sets.
	c.pageStride = (c.blocks*c.heads | 1) * c.headPageBytes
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

// headPages returns the memory from one head's part of page 0 on. Blocks count
// from the back end's first.
func (c *kvCache) headPages(block, head int) []byte {
	return c.memory[(block*c.heads+head)*c.headPageBytes:]
}

func (c *kvCache) headPage(headPages []byte, page int32) []byte {
	return headPages[int(page)*c.pageStride:][:c.headPageBytes]
}

func (c *kvCache) copyPage(from, to int32) {
	copy(c.memory[int(to)*c.pageStride:], c.memory[int(from)*c.pageStride:][:c.pageStride])
}

// storeKV is the QKV matmul's epilogue. It moves the keys and values among a strip
// of outputs to their pages.
func (b *Backend) storeKV(w *worker, block, firstRow, endRow, column int) {
	firstHead := b.config.Heads
	if b.keysSpanStrips() {
		firstHead += b.cache.heads
	}
	b.store(w, block, firstRow, endRow, max(column, firstHead*b.config.HeadSize()), min(column+simd.Strip, b.qkv.width))
}

// store moves some of the QKV matmul's columns to their pages, and rotates those that are keys.
func (b *Backend) store(w *worker, block, firstRow, endRow, column, end int) {
	c, headSize := &b.cache, b.config.HeadSize()
	for column < end {
		head, from := column/headSize-b.config.Heads, column%headSize
		n, isKey := min(headSize-from, end-column), head < c.heads
		headPages := c.headPages(block, head%c.heads)
		for row := firstRow; row < endRow; row++ {
			at := b.plan.places[row]
			headPage, src := c.headPage(headPages, at.page), b.qkv.from(row, column)[:n]
			if isKey {
				b.rotary.rotate(b.kernels, src, row, from)
			}
			if c.format == simd.F32 {
				storeIn(simd.Reinterpret[float32](headPage), c.keyDepth, isKey, int(at.position), from, src)
			} else {
				b.kernels.ToF16OrNaN(w.halves, src) // an infinite key could pass for a masked one
				storeIn(simd.Reinterpret[uint16](headPage), c.keyDepth, isKey, int(at.position), from, w.halves[:n])
			}
		}
		column += n
	}
}

// storeIn writes part of a key or a value, from one of its dimensions on.
func storeIn[T any](headPage []T, keyDepth int, isKey bool, position, from int, src []T) {
	position %= backend.PageSize
	if isKey {
		simd.Scatter(headPage[from*simd.Lanes+position:], src)
		return
	}
	values := headPage[keyDepth*simd.Lanes:]
	for len(src) > 0 {
		panel, lane := from/simd.Lanes, from%simd.Lanes
		n := copy(values[(panel*backend.PageSize+position)*simd.Lanes:][lane:simd.Lanes], src)
		from, src = from+n, src[n:]
	}
}
