package model

import (
	"fmt"

	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
)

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

func (p Precision) known() bool { return p >= 0 && quant.Format(p) < quant.Formats }

// String returns "f16", "f32" or "int8".
func (p Precision) String() string {
	if !p.known() {
		return fmt.Sprintf("Precision(%d)", int(p))
	}
	return quant.Format(p).String()
}

// MarshalText returns the precision's name, or an error if it is none of the
// declared ones.
func (p Precision) MarshalText() ([]byte, error) {
	if !p.known() {
		return nil, fmt.Errorf("%w: there is no %v; use F32, F16 or Int8", ErrInvalid, p)
	}
	return []byte(p.String()), nil
}

// UnmarshalText accepts "f16", "f32" and "int8".
func (p *Precision) UnmarshalText(text []byte) error {
	for format := range quant.Formats {
		if string(text) == format.String() {
			*p = Precision(format)
			return nil
		}
	}
	return fmt.Errorf("%w: there is no precision %q; use f32, f16 or int8", ErrInvalid, text)
}
