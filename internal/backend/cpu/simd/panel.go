package simd

import (
	"math"
	"unsafe"

	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
)

// Format is the type in which a panel holds its weights.
type Format quant.Format

// The formats.
const (
	F32     = Format(quant.F32)
	F16     = Format(quant.F16)
	Int8    = Format(quant.Int8)
	formats = Format(quant.Formats)
)

// Weights are packed as in BLIS. A panel holds the weights of [Lanes] outputs, in
// the order in which a matmul reads them, whatever the instruction set. A strip
// is the panels that one [Matmul] reads side by side.
//
//	F32, F16  [depth][Lanes]value
//	Int8      [depth/64]int8Block
const (
	// Panels is the number of panels in one matmul. Three make a strip that
	// divides GPT-2's matrices evenly among 2, 4, 8 or 16 threads.
	Panels = 3
	// Strip is the number of outputs of one matmul.
	Strip = Panels * Lanes
)

// An int8Block keeps neighbouring inputs' weights side by side, since the
// integer instructions multiply and add in pairs.
type int8Block struct {
	scales [Lanes]uint16 // bfloat16
	pairs  [quant.Block / 2][Lanes][2]int8
}

// floatStep is the number of inputs in one iteration of a float matmul's loop.
const floatStep = 4

// step returns the inputs and the bytes of the smallest piece of a panel.
func (f Format) step() (inputs, bytes int) {
	switch f {
	case F32:
		return floatStep, floatStep * Lanes * 4
	case F16:
		return floatStep, floatStep * Lanes * 2
	}
	return quant.Block, int(unsafe.Sizeof(int8Block{}))
}

// Depth rounds a number of inputs up to one that a panel can have.
func (f Format) Depth(inputs int) int {
	step, _ := f.step()
	return (inputs + step - 1) &^ (step - 1)
}

// PanelBytes returns the size of a panel, for a depth that [Format.Depth] gave.
func (f Format) PanelBytes(depth int) int {
	if f == Int8 {
		return depth / quant.Block * int(unsafe.Sizeof(int8Block{}))
	}
	_, bytes := f.step()
	return depth / floatStep * bytes
}

// Reinterpret returns memory as values of another type. It must be aligned for them.
func Reinterpret[T any](memory []byte) []T {
	var value T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/int(unsafe.Sizeof(value)))
}

// Pack fills a zeroed panel from up to [Lanes] rows of weights, one for each
// output, which start stride values apart.
func (k *Kernels) Pack(f Format, panel []byte, rows []float32, inputs, stride int) {
	var (
		halves [quant.Block]uint16
		bytes  [quant.Block]int8
		scale  [1]float32
	)
	// A block at a time, so that the scattered writes stay in the L1 cache.
	for from := 0; from < inputs; from += quant.Block {
		for lane := range (len(rows) + stride - inputs) / stride {
			src := rows[lane*stride:][from:min(from+quant.Block, inputs)]
			switch f {
			case F32:
				Scatter(Reinterpret[float32](panel)[from*Lanes+lane:], src)
			case F16:
				k.ToF16(halves[:], src)
				Scatter(Reinterpret[uint16](panel)[from*Lanes+lane:], halves[:len(src)])
			default:
				quant.Row(bytes[:], scale[:], src)
				clear(bytes[len(src):])
				block := &Reinterpret[int8Block](panel)[from/quant.Block]
				block.scales[lane] = uint16(math.Float32bits(scale[0]) >> 16)
				for i := range block.pairs {
					block.pairs[i][lane] = [2]int8(bytes[2*i:])
				}
			}
		}
	}
}

// Scatter writes src down one lane of a float panel.
func Scatter[T any](lane, src []T) {
	for i, v := range src {
		lane[i*Lanes] = v
	}
}

// Unpack reads the weights of one of a panel's outputs back.
func Unpack(f Format, dst []float32, panel []byte, lane int) {
	switch f {
	case F32:
		values := Reinterpret[float32](panel)[lane:]
		for i := range dst {
			dst[i] = values[i*Lanes]
		}
	case F16:
		values := Reinterpret[uint16](panel)[lane:]
		for i := range dst {
			dst[i] = FromF16(values[i*Lanes])
		}
	default:
		blocks := Reinterpret[int8Block](panel)
		for i := range uint(len(dst)) {
			block := &blocks[i/quant.Block]
			dst[i] = float32(block.pairs[i%quant.Block/2][lane][i%2]) * block.scale(lane)
		}
	}
}

func (b *int8Block) scale(lane int) float32 {
	return math.Float32frombits(uint32(b.scales[lane]) << 16)
}
