package model

import "fmt"

// Precision is the type in which a device holds the weight matrices. Norms,
// biases, position embeddings, the residual stream and all sums are float32 at
// every precision.
type Precision int

// The precisions. The zero value is F16.
const (
	F16 Precision = iota
	F32
	Int8
)

// String returns "f16", "f32" or "int8".
func (p Precision) String() string {
	switch p {
	case F16:
		return "f16"
	case F32:
		return "f32"
	case Int8:
		return "int8"
	}
	return fmt.Sprintf("Precision(%d)", int(p))
}

// MarshalText returns the precision's name, or an error if it is none of the
// declared ones.
func (p Precision) MarshalText() ([]byte, error) {
	if p < F16 || p > Int8 {
		return nil, fmt.Errorf("%w: there is no %v; use F32, F16 or Int8", ErrInvalid, p)
	}
	return []byte(p.String()), nil
}

// UnmarshalText accepts "f16", "f32" and "int8".
func (p *Precision) UnmarshalText(text []byte) error {
	for known := F16; known <= Int8; known++ {
		if string(text) == known.String() {
			*p = known
			return nil
		}
	}
	return fmt.Errorf("%w: there is no precision %q; use f32, f16 or int8", ErrInvalid, text)
}
