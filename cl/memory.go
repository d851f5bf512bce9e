package cl

const bufferCreateTypeRegion = 0x1220

// MemFlag says how kernels use a buffer, and where it lives.
type MemFlag uint64

// The flags of a buffer.
const (
	MemReadWrite MemFlag = 1 << 0
	MemReadOnly  MemFlag = 1 << 2

	// MemAllocHostPtr asks for pinned host memory. Mapped, such a buffer is the
	// fastest source and destination of transfers.
	MemAllocHostPtr MemFlag = 1 << 4
)

// A MemObject is a buffer on the device, or a sub-buffer of one.
type MemObject struct {
	context *Context
	handle  uintptr
	size    int64
	sub     bool
}

// CreateBuffer allocates size bytes, of undefined content. Many drivers commit
// memory on first use, so a lack of it may show only when a command that uses
// the buffer is enqueued or waited for.
func (c *Context) CreateBuffer(flags MemFlag, size int64) (*MemObject, error) {
	// The upper limit is the driver's to enforce: NVIDIA's allows more than it reports.
	if size <= 0 {
		return nil, refuse(createBuffer, InvalidBufferSize, "%d bytes", size)
	}
	f := c.driver.frame()
	defer f.free()
	handle, err := c.create(f, createBuffer, uintptr(flags), uintptr(size), 0)
	if err != nil {
		return nil, explain(err, "%d bytes, on a device whose largest allocation is %d", size, c.device.MaxAllocSize)
	}
	return &MemObject{context: c, handle: handle, size: size}, nil
}

// CreateSubBuffer returns a view of part of the buffer. Flags of 0 keep the
// buffer's own. The offset is a multiple of the device's BaseAddrAlign, and
// views do not nest. One command may use a buffer together with its view, or
// two views that overlap, only if it writes to neither.
func (m *MemObject) CreateSubBuffer(flags MemFlag, offset, size int64) (*MemObject, error) {
	if err := m.checkRange(createSubBuffer, offset, size); err != nil {
		return nil, err
	}
	if m.sub {
		return nil, refuse(createSubBuffer, invalidMemObject, "sub-buffers do not nest")
	}
	// NVIDIA's driver forgives this and others do not, so it is refused on all.
	if align := int64(m.context.device.BaseAddrAlign); offset%align != 0 {
		return nil, refuse(createSubBuffer, misalignedSubBufferOffset, "offset %d is not a multiple of %d", offset, align)
	}
	f := m.context.driver.frame()
	defer f.free()
	f.sizes[0], f.sizes[1] = uintptr(offset), uintptr(size)
	handle, err := f.create(createSubBuffer, m.handle, uintptr(flags), bufferCreateTypeRegion, field(&f.sizes))
	if err != nil {
		return nil, err
	}
	return &MemObject{context: m.context, handle: handle, size: size, sub: true}, nil
}

// Size returns the buffer's length in bytes.
func (m *MemObject) Size() int64 { return m.size }

// Release frees the buffer, once its sub-buffers are released and the commands
// already enqueued on it have finished.
func (m *MemObject) Release() {
	if m != nil {
		m.context.driver.release(releaseMemObject, &m.handle)
	}
}

// checkRange refuses a range that is empty or not within a live buffer.
func (m *MemObject) checkRange(fn function, offset, size int64) error {
	if m == nil || m.handle == 0 {
		return refuse(fn, invalidMemObject, "the buffer is nil or was released")
	}
	if offset < 0 || size <= 0 || size > m.size-offset {
		return refuse(fn, invalidValue, "%d bytes at offset %d of a buffer of %d", size, offset, m.size)
	}
	return nil
}
