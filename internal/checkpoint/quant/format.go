package quant

// A Format is a way to hold a matrix's weights on a device.
type Format int

// The formats, numbered as model.Precision is.
const (
	F16 Format = iota
	F32
	Int8
	Formats // their number
)

// Traits are what the loader, the back ends and the profiler know of a format.
type Traits struct {
	Name string
	Bits int // of one weight
	// Block is the number of a row's consecutive weights that share a bfloat16
	// scale, or 0 if there are no scales.
	Block int
	// Unquantised is the format of what is not quantised beside such weights: the
	// KV cache and, on an OpenCL device, the token embedding and the LM head.
	Unquantised Format
}

// Traits returns the format's row of the table.
func (f Format) Traits() Traits {
	return [Formats]Traits{
		F16:  {Name: "f16", Bits: 16, Unquantised: F16},
		F32:  {Name: "f32", Bits: 32, Unquantised: F32},
		Int8: {Name: "int8", Bits: 8, Block: Block, Unquantised: F16},
	}[f]
}

func (f Format) String() string { return f.Traits().Name }

// Unquantised returns [Traits.Unquantised].
func (f Format) Unquantised() Format { return f.Traits().Unquantised }

// ValueBytes returns the size of so many weights, without their scales.
func (f Format) ValueBytes(count int) int { return count * f.Traits().Bits / 8 }

// ScaleBytes returns the size of the scales of a row of so many weights.
func (f Format) ScaleBytes(count int) int {
	block := f.Traits().Block
	if block == 0 {
		return 0
	}
	return 2 * ((count + block - 1) / block)
}

// MeanBytes returns the size of one weight with its share of a scale.
func (f Format) MeanBytes() float64 {
	count := max(f.Traits().Block, 1)
	return float64(f.ValueBytes(count)+f.ScaleBytes(count)) / float64(count)
}
