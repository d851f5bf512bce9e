package simd

import "unsafe"

const (
	// PagePositions is the number of positions in a page of values.
	PagePositions = Lanes
	// PVPanels is the number of panels, each of depth [PagePositions], that a
	// [PVMatmul] reads from a page. They lie one after the other.
	PVPanels = 2
	// PVWidth is the number of outputs of a [PVMatmul].
	PVWidth = PVPanels * Lanes
)

// A PVMatmul is attention's second matmul, P × V: the softmax's weights times
// the values, which lie in the pages of the KV cache.
//
//	Dst[row][:PVWidth] = Scales[row] × Σ X[row][position] × Values[position][:PVWidth]
//
// It reads nothing past its last position, where a page may hold stale values
// of another sequence. A PVMatmul that is reused causes no allocation.
type PVMatmul struct {
	Format    Format // F32 or F16
	Values    []byte // from the first panel of page 0
	PageBytes int
	Pages     []int32
	Positions int

	Rows    int // at most [Kernels.TileRows]
	X       []float32
	XStride int
	Scales  []float32 // one for each row: the reciprocal of its softmax's sum

	Dst       []float32
	DstStride int

	tile pvTile
}

// PVMatmul computes m.Dst.
func (k *Kernels) PVMatmul(m *PVMatmul) {
	var lastPage uint32
	for _, page := range m.Pages[:(m.Positions+PagePositions-1)/PagePositions] {
		lastPage = max(lastPage, uint32(page))
	}
	_ = m.Values[int(lastPage)*m.PageBytes+PVPanels*m.Format.PanelBytes(PagePositions)-1]
	_, _, _ = m.X[(m.Rows-1)*m.XStride+m.Positions-1], m.Scales[m.Rows-1], m.Dst[(m.Rows-1)*m.DstStride+PVWidth-1]
	t := &m.tile
	t.dst, t.dstStride = &m.Dst[0], 4*m.DstStride
	t.x, t.xStride, t.scales = &m.X[0], 4*m.XStride, &m.Scales[0]
	t.values, t.pageBytes = unsafe.Pointer(&m.Values[0]), m.PageBytes
	t.pages, t.positions = &m.Pages[0], m.Positions
	k.pvMatmul[m.Format][m.Rows-1](t)
}

func pvMatmulGo(t *pvTile, h *halfTable, f Format, rows int) {
	var buffer [PagePositions][Lanes]float32
	for panel := range PVPanels {
		var sums [goTileRows][Lanes]float32
		for from := 0; from < t.positions; from += PagePositions {
			page := int(*at[int32](t.pages, 4*(from/PagePositions)))
			values := unsafe.Add(t.values, page*t.pageBytes+panel*f.PanelBytes(PagePositions))
			wide := h.widen(f, buffer[:], values, 0, min(PagePositions, t.positions-from))
			for row := range rows {
				multiplyAdd(&sums[row], unsafe.Slice(at[float32](t.x, row*t.xStride), t.positions)[from:], wide)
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
