package cpu

import (
	"time"

	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
)

const (
	probeTasks  = 1024
	probeChunk  = 24 << 10 // values from each stream in a task; 288 MiB in all, well past most caches
	probePasses = 12
	probeTime   = 300 * time.Millisecond
)

// A probe is the job that reads memory as decoding does, and nothing else.
type probe struct {
	kernels *simd.Kernels
	streams [simd.Panels][]float32
	filled  bool
}

// ReadBandwidth implements [backend.Backend]. It reports the fastest of several
// passes by all workers.
func (b *Backend) ReadBandwidth() (float64, error) {
	if err := b.usable(); err != nil {
		return 0, err
	}
	var scratch memory
	p := &probe{kernels: b.kernels}
	err := scratch.carve(dense, func(a *arena) {
		for i := range p.streams {
			p.streams[i] = a.floats(probeTasks * probeChunk)
		}
	})
	if err != nil {
		return 0, err
	}
	b.pool.run(p, probeTasks)
	p.filled = true
	best, begun := 0.0, time.Now()
	for pass := 0; pass < probePasses && time.Since(begun) < probeTime; pass++ {
		start := time.Now()
		b.pool.run(p, probeTasks)
		best = max(best, 4*simd.Panels*probeTasks*probeChunk/time.Since(start).Seconds())
	}
	return best, scratch.release()
}

func (p *probe) do(_, task int) {
	var chunks [simd.Panels][]float32
	for i, stream := range p.streams {
		chunks[i] = stream[task*probeChunk:][:probeChunk]
	}
	if p.filled {
		p.kernels.Read(chunks[0], chunks[1], chunks[2])
		return
	}
	// Pages that were never written are all one page of zeros.
	for _, chunk := range chunks {
		for i := 0; i < len(chunk); i += 1024 {
			chunk[i] = float32(task + i)
		}
	}
}
