package cl

import (
	"encoding/binary"
	"errors"
	"math"
	"sync"
	"unsafe"
)

const (
	kernelWorkGroupSize = 0x11B0
	kernelLocalMemSize  = 0x11B2

	handleSize = unsafe.Sizeof(uintptr(0))
)

// A Kernel is a function of a program, with its arguments. They stay set from
// one launch to the next, and a launch takes a copy of them when it is enqueued.
type Kernel struct {
	Name             string
	MaxWorkGroupSize int   // the most work-items in a group of this kernel
	LocalMemSize     int64 // bytes that one group uses

	driver *driver
	handle uintptr

	mu sync.Mutex // clSetKernelArg is the one call that is not thread-safe
	// OpenCL does not retain a kernel's buffers, and launching with a released
	// one is undefined. They are listed by index so that the launch is refused.
	buffers map[int]*MemObject
}

// CreateKernel returns a new kernel, with no arguments set, on each call.
func (p *Program) CreateKernel(name string) (*Kernel, error) {
	if p.handle == 0 {
		return nil, refuse(createKernel, invalidProgram, "the program was released")
	}
	d, device := p.context.driver, p.context.device.handle
	f := d.frame()
	defer f.free()
	handle, err := f.create(createKernel, p.handle, hold(f, cString(name)))
	if err != nil {
		return nil, explain(err, "kernel %s", name)
	}
	k := &Kernel{Name: name, driver: d, handle: handle, buffers: map[int]*MemObject{}}
	items, errItems := query[uintptr](d, getKernelWorkGroupInfo, handle, device, kernelWorkGroupSize)
	local, errLocal := query[int64](d, getKernelWorkGroupInfo, handle, device, kernelLocalMemSize)
	if err := errors.Join(errItems, errLocal); err != nil {
		k.Release()
		return nil, explain(err, "kernel %s", name)
	}
	k.MaxWorkGroupSize, k.LocalMemSize = int(items), local
	return k, nil
}

// SetArgBuffer binds a buffer, or a null pointer for nil. The buffer must not be
// released while the kernel is still to be launched with it.
func (k *Kernel) SetArgBuffer(index int, buffer *MemObject) error {
	f := k.driver.frame()
	defer f.free()
	f.sizes[0] = 0
	if buffer != nil {
		if buffer.handle == 0 {
			return k.blame(check(setKernelArg, invalidMemObject), index)
		}
		f.sizes[0] = buffer.handle
	}
	return k.setArg(f, index, handleSize, field(&f.sizes[0]), buffer)
}

// SetArgInt32 sets an int.
func (k *Kernel) SetArgInt32(index int, value int32) error {
	return k.setArgWord(index, uint32(value))
}

// SetArgFloat32 sets a float.
func (k *Kernel) SetArgFloat32(index int, value float32) error {
	return k.setArgWord(index, math.Float32bits(value))
}

func (k *Kernel) setArgWord(index int, value uint32) error {
	f := k.driver.frame()
	defer f.free()
	binary.NativeEndian.PutUint32(f.value[:], value)
	return k.setArg(f, index, 4, field(&f.value), nil)
}

func (k *Kernel) setArg(f *frame, index int, size, value uintptr, buffer *MemObject) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.handle == 0:
		return k.blame(check(setKernelArg, invalidKernel), index)
	case index < 0 || index > math.MaxInt32:
		return k.blame(check(setKernelArg, invalidArgIndex), index)
	}
	if err := f.call(setKernelArg, k.handle, uintptr(index), size, value); err != nil {
		return k.blame(err, index)
	}
	if buffer == nil {
		delete(k.buffers, index)
	} else {
		k.buffers[index] = buffer
	}
	return nil
}

func (k *Kernel) blame(err error, index int) error {
	return explain(err, "argument %d of kernel %s", index, k.Name)
}

// checkLaunch is called with the lock held.
func (k *Kernel) checkLaunch() error {
	if k.handle == 0 {
		return refuse(enqueueNDRangeKernel, invalidKernel, "kernel %s was released", k.Name)
	}
	for index, buffer := range k.buffers {
		if buffer.handle == 0 {
			return refuse(enqueueNDRangeKernel, invalidMemObject, "argument %d of kernel %s was released", index, k.Name)
		}
	}
	return nil
}

// Release frees the kernel, once its enqueued launches have finished.
func (k *Kernel) Release() {
	if k != nil {
		k.driver.release(releaseKernel, &k.handle)
	}
}
