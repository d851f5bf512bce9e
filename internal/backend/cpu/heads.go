package cpu

import (
	"math"

	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
)

// This file has what happens to queries and keys between the QKV matmul and
// attention: QK norm, and then rotary positions.

// A rotary holds the turns of a cycle's rows, which serve every block.
type rotary struct {
	frequencies []float64 // none in a model with learned positions
	cos, sin    rows      // as [simd.Kernels.Rotate] takes them
}

// set computes the turns. The angles are float64, since at position 100,000
// a float32 is off by up to 0.004 radians.
func (r *rotary) set(places []place) {
	for row, at := range places {
		cos, sin := r.cos.row(row), r.sin.row(row)
		for pair, frequency := range r.frequencies {
			s, c := math.Sincos(float64(at.position) * frequency)
			cos[2*pair], cos[2*pair+1] = float32(c), float32(c)
			sin[2*pair], sin[2*pair+1] = float32(-s), float32(s)
		}
	}
}

// rotate turns a head's values, from one of its dimensions on, to a row's position.
func (r *rotary) rotate(k *simd.Kernels, x []float32, row, from int) {
	if n := min(len(x), r.cos.width-from); n > 0 {
		k.Rotate(x[:n], r.cos.from(row, from), r.sin.from(row, from))
	}
}

// loadQuery sets dst to one head's query, ready for attention.
func (b *Backend) loadQuery(dst []float32, block, row, head int) {
	if query := b.qkv.from(row, head*len(dst))[:len(dst)]; b.config.QKNorm {
		b.normalise(dst, query, &b.weights.blocks[block].queryNorm)
	} else {
		copy(dst, query)
	}
	b.rotary.rotate(b.kernels, dst, row, 0)
}

// keysSpanStrips reports whether keys must wait for the whole QKV matmul. QK norm needs
// a whole head, and a head of odd size would have a rotary pair in two strips.
func (b *Backend) keysSpanStrips() bool {
	return b.config.QKNorm || b.config.Rotary.Width > 0 && b.config.HeadSize()%2 != 0
}

// keyStore is the job that stores whole heads of keys, where an epilogue cannot.
// A task is one head for some rows.
type keyStore struct {
	b     *Backend
	block int
}

func (b *Backend) storeKeys(block, rows int) {
	if b.keysSpanStrips() {
		b.keyStore.block = block
		b.pool.run(&b.keyStore, b.cache.heads*divideUp(rows, taskRows))
	}
}

func (s *keyStore) do(worker, task int) {
	b, size := s.b, s.b.config.HeadSize()
	first, column := task/b.cache.heads*taskRows, (b.config.Heads+task%b.cache.heads)*size
	end := min(first+taskRows, len(b.plan.places))
	for row := first; row < end && b.config.QKNorm; row++ {
		key := b.qkv.from(row, column)[:size]
		b.normalise(key, key, &b.weights.blocks[s.block].keyNorm)
	}
	b.store(b.workers[worker], s.block, first, end, column, column+size)
}
