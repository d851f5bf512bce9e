package simd

import "unsafe"

const (
	// PagePositions is the number of positions in a page of values.
	PagePositions = Lanes
	// MixPanels is the number of panels, each of depth [PagePositions], that a
	// [Mixture] reads from a page. They lie one after the other.
	MixPanels = 2
	// MixWidth is the number of outputs of a [Mixture].
	MixWidth = MixPanels * Lanes
)

// A Mixture is attention's weighted sum of values, which lie in pages:
//
//	Dst[row][:MixWidth] = Scales[row] × Σ X[row][position] × Values[position][:MixWidth]
//
// It reads nothing past its last position, where a page holds another
// sequence's leavings. A Mixture that is reused causes no allocation.
type Mixture struct {
	Format    Format // F32 or F16
	Values    []byte // from the first panel of page 0
	PageBytes int
	Pages     []int32
	Positions int

	Rows    int // at most [Kernels.TileRows]
	X       []float32
	XStride int
	Scales  []float32

	Dst       []float32
	DstStride int

	tile mixTile
}

// Mix computes a mixture.
func (k *Kernels) Mix(m *Mixture) {
	var highest uint32
	for _, page := range m.Pages[:(m.Positions+PagePositions-1)/PagePositions] {
		highest = max(highest, uint32(page))
	}
	_ = m.Values[int(highest)*m.PageBytes+MixPanels*m.Format.PanelBytes(PagePositions)-1]
	_, _, _ = m.X[(m.Rows-1)*m.XStride+m.Positions-1], m.Scales[m.Rows-1], m.Dst[(m.Rows-1)*m.DstStride+MixWidth-1]
	t := &m.tile
	t.dst, t.dstStride = &m.Dst[0], 4*m.DstStride
	t.x, t.xStride, t.scales = &m.X[0], 4*m.XStride, &m.Scales[0]
	t.values, t.pageBytes = unsafe.Pointer(&m.Values[0]), m.PageBytes
	t.pages, t.positions = &m.Pages[0], m.Positions
	k.mix[m.Format][m.Rows-1](t)
}

func mixGo(t *mixTile, h *halfTable, f Format, rows int) {
	var buffer [PagePositions][Lanes]float32
	for panel := range MixPanels {
		var sums [goTileRows][Lanes]float32
		for from := 0; from < t.positions; from += PagePositions {
			page := int(*at[int32](t.pages, 4*(from/PagePositions)))
			values := unsafe.Add(t.values, page*t.pageBytes+panel*f.PanelBytes(PagePositions))
			wide := h.widen(f, buffer[:], values, 0, min(PagePositions, t.positions-from))
			for row := range rows {
				addProducts(&sums[row], unsafe.Slice(at[float32](t.x, row*t.xStride), t.positions)[from:], wide)
			}
		}
		for row, scale := range unsafe.Slice(t.scales, rows) {
			dst := at[[Lanes]float32](t.dst, row*t.dstStride+panel*Lanes*4)
			for lane, sum := range &sums[row] {
				dst[lane] = sum * scale
			}
		}
	}
}
