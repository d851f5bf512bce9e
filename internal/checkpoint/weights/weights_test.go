package weights

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/x448/float16"
)

func TestEveryHalfWidensExactly(t *testing.T) {
	for h := range 1 << 16 {
		got, want := fromF16(uint16(h)), float16.Frombits(uint16(h)).Float32()
		if bothNaN := math.IsNaN(float64(got)) && math.IsNaN(float64(want)); !bothNaN && math.Float32bits(got) != math.Float32bits(want) {
			t.Fatalf("%#04x gives %g, want %g", h, got, want)
		}
	}
}

func TestAllBelowSeesEveryPlace(t *testing.T) {
	for place := range 21 {
		for _, value := range []float64{0, -99.99999, 100, -100, math.MaxFloat32, math.Inf(-1), math.NaN()} {
			values := make([]float32, 22)[1:]
			values[place] = float32(value)
			if got := AllBelow(values, 100); got != (math.Abs(value) < 100) {
				t.Errorf("%g at %d gives %v", value, place, got)
			}
		}
	}
}

// Each value of the storage is its own index, so a row can be checked by the
// definition of a stride. Sizes straddle the edges of a tile.
func TestReadFollowsStrides(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const offset, count = 3, 1 << 17
	data := make([]byte, offset)
	for i := range count {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(i)))
	}
	mapped, unmapped := FromBytes(data), FromBytes(data)
	unmapped.memory = nil
	for trial := range 120 {
		rows, columns, gap := 1+random.Int64N(2*tileRows+20), 1+random.Int64N(3*tileColumns), random.Int64N(3)
		strides := [][]int64{{columns + gap, 1}, {1, rows + gap}, {2 * columns, 2}}[trial%3]
		entry := Entry{File: []*File{mapped, unmapped}[trial%2], Type: F32, Shape: []int64{rows, columns}, Strides: strides, Offset: offset, Length: 4 * count}
		m, err := entry.Matrix(rows, columns)
		if err != nil {
			t.Fatal(err)
		}
		first := random.Int64N(rows)
		got := make([]float32, (rows-first)*columns)
		if err := m.Read(got, int(first)); err != nil {
			t.Fatal(err)
		}
		for i, value := range got {
			row, column := first+int64(i)/columns, int64(i)%columns
			if want := float32(row*strides[0] + column*strides[1]); value != want {
				t.Fatalf("%+v, row %d, column %d: %g, want %g", m, row, column, value, want)
			}
		}
	}
}

func TestMatrixStaysInsideItsStorage(t *testing.T) {
	file := FromBytes(make([]byte, 24))
	for name, e := range map[string]Entry{
		"one byte short":     {Length: 23},
		"past the file":      {Offset: 1, Length: 24},
		"before the file":    {Offset: -1, Length: 24},
		"last value outside": {Length: 24, Strides: []int64{4, 1}},
		"stride overflows":   {Length: 24, Strides: []int64{1, 1 << 62}},
		"negative stride":    {Length: 24, Strides: []int64{-1, 1}},
		"one value repeated": {Length: 4, Strides: []int64{0, 0}},
		"too few strides":    {Length: 24, Strides: []int64{1}},
	} {
		e.File, e.Type, e.Shape = file, F32, []int64{2, 3}
		if _, err := e.Matrix(2, 3); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
