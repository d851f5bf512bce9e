package cpu

import (
	"errors"
	"fmt"
	"math"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
)

// memory owns the back end's large buffers. They lie outside Go's heap where the
// system allows: there they would let the host program's garbage grow by as much
// again before each collection.
type memory struct{ mappings [][]byte }

// density says how a mapping will be used. Either way the system backs it only
// as it is touched.
type density bool

const (
	dense  density = true  // in long stretches, so huge pages are best
	sparse density = false // here and there, so huge pages would waste memory
)

// carve calls layout twice: to learn the size, and then to cut up zeroed memory.
func (m *memory) carve(use density, layout func(*arena)) error {
	var sizing arena
	layout(&sizing)
	if sizing.used > math.MaxInt {
		return fmt.Errorf("%w: %d MiB do not fit the address space; use a 64-bit build", backend.ErrNoDevice, sizing.used>>20)
	}
	mapping, err := mapMemory(int(sizing.used), use)
	if err != nil {
		return fmt.Errorf("%w: reserving %d MiB of memory: %w; use smaller weights or a lower limit on KV memory",
			backend.ErrNoDevice, sizing.used>>20, err)
	}
	m.mappings = append(m.mappings, mapping)
	layout(&arena{memory: mapping})
	return nil
}

func (m *memory) release() error {
	var errs []error
	for _, mapping := range m.mappings {
		errs = append(errs, unmapMemory(mapping))
	}
	m.mappings = nil
	return errors.Join(errs...)
}

// An arena hands out consecutive pieces of memory. Without any it only counts.
type arena struct {
	memory []byte
	used   int64
}

const cacheLine = 64

func (a *arena) bytes(n int64) []byte {
	start := a.used
	a.used += (n + cacheLine - 1) &^ (cacheLine - 1)
	if a.memory == nil {
		return nil
	}
	return a.memory[start : start+n : start+n]
}

func (a *arena) floats(n int) []float32 { return simd.Reinterpret[float32](a.bytes(4 * int64(n))) }

// rows is a matrix of activations. Each row is padded to whole strips and whole
// int8 blocks, so that no kernel has a ragged edge.
type rows struct {
	values        []float32
	width, stride int
}

func newRows(a *arena, count, width int) rows {
	stride := strideFor(width)
	return rows{a.floats(count * stride), width, stride}
}

// strideFor pads to an odd number of cache lines, which spreads the rows of a
// tile over the CPU cache's sets.
func strideFor(width int) int {
	return max(roundUp(width, simd.Strip), roundUp(width, quant.Block)) | simd.Lanes
}

// row returns one row, without its padding.
func (r *rows) row(i int) []float32 { return r.values[i*r.stride:][:r.width] }

// from returns everything from one value on.
func (r *rows) from(row, column int) []float32 { return r.values[row*r.stride+column:] }

func divideUp(n, by int) int { return (n + by - 1) / by }

func roundUp(n, to int) int { return divideUp(n, to) * to }
