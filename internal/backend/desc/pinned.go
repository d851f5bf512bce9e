package desc

import "github.com/gptpipe/gptpipe/cl"

// leastPinnedBytes holds the plan or the report of a decode cycle.
const leastPinnedBytes = 64 << 10

// pinned is host memory that the device reaches without a further copy. It stays
// mapped, and is only ever the host's side of a transfer.
type pinned struct {
	buffer *cl.MemObject
	memory []byte
}

// reserve makes room for so many bytes. If it has to grow, it waits for the
// queue and forgets what it held.
func (p *pinned) reserve(context *cl.Context, queue *cl.CommandQueue, bytes int) (err error) {
	if bytes <= len(p.memory) {
		return nil
	}
	size := int64(max(bytes, 2*len(p.memory), leastPinnedBytes))
	p.release(queue)
	if p.buffer, err = context.CreateBuffer(cl.MemReadWrite|cl.MemAllocHostPtr, size); err != nil {
		return err
	}
	p.memory, err = queue.MapBuffer(p.buffer, 0, size)
	return err
}

func (p *pinned) release(queue *cl.CommandQueue) {
	if p.memory != nil {
		_ = queue.UnmapBuffer(p.buffer, p.memory) // the buffer is freed whether or not this works
	}
	p.buffer.Release()
	*p = pinned{}
}
