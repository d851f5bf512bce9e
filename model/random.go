package model

import (
	"hash/fnv"
	"math"

	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// Random returns a model whose weights are a function of the seed, for tests
// and benchmarks. They are computed as they are read, so it holds no memory.
//
// They are scaled like those of a trained model: every block changes the
// result, attention is uneven, and logits spread over a few nats. The exact
// values may change from one version of this library to the next.
func Random(config Config, seed uint64) (*Checkpoint, error) {
	a := arch.Of(config)
	if err := a.Validate(nil); err != nil {
		return nil, err
	}
	c := new(Checkpoint)
	return c, c.bind(a, func(t arch.Tensor) (weights.Rows, error) {
		name := fnv.New64a()
		name.Write([]byte(t.Name))
		mean, deviation := distribution(a, t)
		return noise{
			key:     scramble(seed) ^ name.Sum64(),
			columns: t.Columns.Size(),
			mean:    float32(mean),
			reach:   float32(deviation * math.Sqrt(3)),
		}, nil
	})
}

// distribution returns the mean and standard deviation of a random tensor.
//
// Embeddings are small and the last norm's gain is large, as in GPT-2. The
// other way round, a tied head would always predict the input token.
func distribution(c arch.Config, t arch.Tensor) (mean, deviation float64) {
	unit := 1 / math.Sqrt(float64(t.Columns.Size())) // keeps the size of a matmul's input
	switch {
	case t.Part == arch.Weight && !t.Layer.InBlock():
		return 0, 0.5 * unit
	case t.Part == arch.Gain && t.Layer == arch.LMHead:
		return 5, 1.25
	case t.Part == arch.Gain, t.Part == arch.QueryGain, t.Part == arch.KeyGain:
		return 1, 0.25
	case t.Part != arch.Weight:
		return 0, 0.1
	case t.Layer == arch.QKV:
		if c.UnscaledAttention {
			unit /= math.Pow(float64(c.HeadSize()), 0.25)
		}
		return 0, 1.25 * unit
	case t.Layer == arch.Projection:
		// Attention averages over positions; too much of it makes them all alike.
		return 0, 0.5 * unit
	}
	return 0, unit
}

// noise is a tensor of values spread evenly over mean ± reach.
type noise struct {
	key         uint64
	columns     int
	mean, reach float32
}

func (n noise) Read(dst []float32, first int) error {
	step := n.reach / (1 << 15)
	// The conversion forbids a fused multiply-add, so all processors agree.
	value := func(bits uint64) float32 { return n.mean + float32(step*float32(int16(bits))) }
	for index := uint64(first); len(dst) > 0; index++ {
		row, counter := dst[:n.columns], scramble(n.key+index)
		for ; len(row) >= 4; row, counter = row[4:], counter+1 {
			bits := scramble(counter)
			row[0], row[1], row[2], row[3] = value(bits), value(bits>>16), value(bits>>32), value(bits>>48)
		}
		for i := range row {
			row[i] = value(scramble(counter) >> (16 * i))
		}
		dst = dst[n.columns:]
	}
	return nil
}

// scramble is the 64-bit finaliser of MurmurHash3.
func scramble(x uint64) uint64 {
	x = (x ^ x>>33) * 0xff51afd7ed558ccd
	x = (x ^ x>>33) * 0xc4ceb9fe1a85ec53
	return x ^ x>>33
}
