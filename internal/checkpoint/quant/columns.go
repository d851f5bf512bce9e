package quant

import "math"

// Columns holds the mean and the spread of each column of the LM head. Only the CPU
// back end quantises that; OpenCL devices keep it at f16.
//
// A few of GPT-2's last hidden values are over a hundred times the size of the
// rest. The head's columns that meet them are nearly constant, so their products
// cancel in the softmax, but the errors of quantising them would not. The head is
// therefore quantised as S, where
//
//	W[token][i] = Mean[i] + Spread[i] × S[token][i]
//
// A logit is then S[token] · (x × Spread), plus x · Mean. The second term is the
// same for every token, and matters only where a logit's sign does.
type Columns struct{ Mean, Spread []float32 }

// leastSpread bounds a column's spread, as a share of the typical one, so that
// the rare large value of a quiet column does not take over its block.
const leastSpread = 1.0 / 32

// MeasureColumns takes the statistics of a matrix. read fills dst with whole
// rows, from row first on.
func MeasureColumns(rows, width int, read func(dst []float32, first int) error) (Columns, error) {
	const batch = 64 // rows
	buffer := make([]float32, batch*width)
	sums, squares := make([]float64, width), make([]float64, width)
	for first := 0; first < rows; first += batch {
		values := buffer[:min(batch, rows-first)*width]
		if err := read(values, first); err != nil {
			return Columns{}, err
		}
		for ; len(values) > 0; values = values[width:] {
			for i, v := range values[:width] {
				sums[i] += float64(v)
				squares[i] += float64(v) * float64(v)
			}
		}
	}
	c := Columns{make([]float32, width), make([]float32, width)}
	variances, typical := squares, 0.0
	for i, sum := range sums {
		mean := sum / float64(rows)
		c.Mean[i], variances[i] = float32(mean), max(squares[i]/float64(rows)-mean*mean, 0)
		typical += variances[i] / float64(width)
	}
	for i, variance := range variances {
		c.Spread[i] = float32(max(math.Sqrt(variance), leastSpread*math.Sqrt(typical), smallestPeak))
	}
	return c, nil
}

// Standardise turns whole rows of W into rows of S.
func (c Columns) Standardise(rows []float32) {
	for ; len(rows) > 0; rows = rows[len(c.Mean):] {
		for i, mean := range c.Mean {
			rows[i] = (rows[i] - mean) / c.Spread[i]
		}
	}
}

// Restore turns a row of S into a row of W.
func (c Columns) Restore(row []float32) {
	for i, mean := range c.Mean {
		row[i] = mean + c.Spread[i]*row[i]
	}
}
