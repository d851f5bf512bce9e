package quant

import (
	"errors"
	"io"
	"math"
	"slices"
	"testing"
)

func TestColumnsAreStandardisedAndRestored(t *testing.T) {
	// Means 2, -10 and 0.5; deviations 1, 7 and 0.
	matrix := slices.Repeat([]float32{1, -3, 0.5, 3, -17, 0.5}, 50)
	c, err := MeasureColumns(100, 3, func(dst []float32, first int) error {
		copy(dst, matrix[3*first:])
		return nil
	})
	floor := float32(math.Sqrt((1+49)/3.0) / 32)
	if err != nil || !slices.Equal(c.Mean, []float32{2, -10, 0.5}) || !slices.Equal(c.Spread, []float32{1, 7, floor}) {
		t.Fatalf("got %+v, %v", c, err)
	}
	rows := slices.Clone(matrix[:6])
	if c.Standardise(rows); !slices.Equal(rows, []float32{-1, 1, 0, 1, -1, 0}) {
		t.Errorf("standardised to %v", rows)
	}
	if c.Restore(rows[3:]); !slices.Equal(rows[3:], matrix[3:6]) {
		t.Errorf("restored to %v", rows[3:])
	}
}

func TestAConstantMatrixStandardisesToZeros(t *testing.T) {
	c, err := MeasureColumns(1, 2, func(dst []float32, _ int) error {
		copy(dst, []float32{0, 3})
		return nil
	})
	rows := []float32{0, 3}
	if c.Standardise(rows); err != nil || !slices.Equal(rows, []float32{0, 0}) {
		t.Errorf("got %v, %v", rows, err)
	}
}

func TestMeasureColumnsPassesOnAnError(t *testing.T) {
	if _, err := MeasureColumns(1, 1, func([]float32, int) error { return io.EOF }); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}
