package model

import (
	"context"
	"encoding/binary"
	"math"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
	"github.com/gptpipe/gptpipe/internal/backend/desc/layout"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
)

// slabRows is the number of a device's rows that are converted and sent at once.
const slabRows = 128

// upload converts the tensors on all cores, a slab of rows at a time.
func upload(device *cl.Context, c *Checkpoint, tensors []layout.Tensor, parts []*cl.MemObject) error {
	queue, err := device.CreateCommandQueue(false)
	if err != nil {
		return err
	}
	defer queue.Release()

	workers := min(runtime.GOMAXPROCS(0), 16)
	idle := make(chan *packer, workers)
	for range workers {
		idle <- new(packer)
	}
	var sending sync.Mutex // Oclgrind's queues are not safe for concurrent use
	group, failed := errgroup.WithContext(context.Background())
	for _, t := range tensors {
		for first := 0; first < layout.Padded(t.Rows) && failed.Err() == nil; first += slabRows {
			p := <-idle
			group.Go(func() error {
				defer func() { idle <- p }()
				slab, err := p.pack(c.tensors[t.Name], t, first, min(first+slabRows, layout.Padded(t.Rows)))
				if err != nil {
					return err
				}
				sending.Lock()
				defer sending.Unlock()
				return queue.EnqueueWriteBuffer(parts[t.Buffer], true, t.Offset+int64(first)*int64(t.RowBytes()), slab, nil)
			})
		}
	}
	return group.Wait()
}

// A packer turns a tensor's rows into the device's. It reuses its memory.
type packer struct {
	source, padded, scales []float32
	slab                   []byte
}

// pack returns the device's rows from first up to end.
func (p *packer) pack(source *Tensor, t layout.Tensor, first, end int) ([]byte, error) {
	rowBytes, paddedSegment := t.RowBytes(), layout.PaddedSegment(t.Rows)
	slab := resize(&p.slab, (end-first)*rowBytes)
	clear(slab)
	for segment := first / paddedSegment; segment*paddedSegment < end; segment++ {
		start := segment * paddedSegment
		from, to := max(start, first), min(start+t.Rows.SegmentSize, end)
		if from >= to {
			continue
		}
		rows := resize(&p.source, (to-from)*source.columns)
		if err := source.ReadRows(rows, segment*t.Rows.SegmentSize+from-start, Precision(t.Format)); err != nil {
			return nil, err
		}
		at := (from - first) * rowBytes
		for row := range slices.Chunk(rows, source.columns) {
			p.encode(slab[at:at+rowBytes], p.pad(row, t.Columns), t.Format)
			at += rowBytes
		}
	}
	return slab, nil
}

func (p *packer) pad(row []float32, columns arch.Axis) []float32 {
	paddedSegment := layout.PaddedSegment(columns)
	if columns.SegmentSize == paddedSegment {
		return row
	}
	padded := resize(&p.padded, layout.Padded(columns))
	clear(padded)
	for segment := range columns.Segments {
		copy(padded[segment*paddedSegment:], row[segment*columns.SegmentSize:][:columns.SegmentSize])
	}
	return padded
}

func (p *packer) encode(dst []byte, row []float32, format quant.Format) {
	switch format {
	case quant.F32:
		copy(simd.Reinterpret[float32](dst), row)
	case quant.F16:
		simd.ToF16(simd.Reinterpret[uint16](dst), row)
	case quant.Int8:
		scales := resize(&p.scales, quant.Blocks(len(row)))
		quant.Row(simd.Reinterpret[int8](dst[:len(row)]), scales, row)
		for i, scale := range scales {
			binary.NativeEndian.PutUint16(dst[len(row)+2*i:], uint16(math.Float32bits(scale)>>16))
		}
	}
}

func resize[T any](buffer *[]T, n int) []T {
	*buffer = slices.Grow((*buffer)[:0], n)[:n]
	return *buffer
}
