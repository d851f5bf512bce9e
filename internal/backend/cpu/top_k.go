package cpu

import (
	"math"
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
)

// An entry is a token with its logit.
type entry struct {
	logit float32
	token int32
}

// before orders tokens by logit, with ties to the lowest id.
func (e entry) before(other entry) bool {
	return e.logit > other.logit || e.logit == other.logit && e.token < other.token
}

// topK returns the n tokens with the highest logits, in order. They are valid
// until the next call.
//
// A min-heap holds the best so far with the worst at its root, and a vector search
// skips to the next logit that beats the root.
func (s *sampler) topK(k *simd.Kernels, logits []float32, n int) []entry {
	n = min(n, len(logits))
	heap := slices.Grow(s.entries[:0], n)[:n]
	s.entries = heap
	for i := range heap {
		heap[i] = entry{logits[i], int32(i)}
	}
	for i := n/2 - 1; i >= 0; i-- {
		siftDown(heap, i)
	}
	for i := n; heap[0].logit < math.MaxFloat32; i++ {
		if i += k.Find(logits[i:], above(heap[0].logit)); i == len(logits) {
			break
		}
		heap[0] = entry{logits[i], int32(i)}
		siftDown(heap, 0)
	}
	for end := n - 1; end > 0; end-- {
		heap[0], heap[end] = heap[end], heap[0]
		siftDown(heap[:end], 0)
	}
	return heap
}

// siftDown moves an entry down the heap until none below it is worse.
func siftDown(heap []entry, i int) {
	e := heap[i]
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child].before(heap[child+1]) {
			child++
		}
		if !e.before(heap[child]) {
			break
		}
		heap[i] = heap[child]
	}
	heap[i] = e
}
