package cl

import (
	"bytes"
	"fmt"
	"sync"
	"unsafe"

	"github.com/gptpipe/gptpipe/internal/dynlib"
)

// A function is an entry point of the OpenCL library.
type function int

const (
	getPlatformIDs function = iota
	getPlatformInfo
	getDeviceIDs
	getDeviceInfo
	createContext
	releaseContext
	createCommandQueue
	releaseCommandQueue
	createBuffer
	createSubBuffer
	releaseMemObject
	createProgramWithSource
	createProgramWithBinary
	buildProgram
	getProgramInfo
	getProgramBuildInfo
	releaseProgram
	createKernel
	getKernelWorkGroupInfo
	setKernelArg
	releaseKernel
	enqueueNDRangeKernel
	enqueueWriteBuffer
	enqueueReadBuffer
	enqueueCopyBuffer
	enqueueFillBuffer
	enqueueMapBuffer
	enqueueUnmapMemObject
	flush
	finish
	waitForEvents
	getEventInfo
	getEventProfilingInfo
	releaseEvent
	functionCount
)

var functionNames = [functionCount]string{
	getPlatformIDs:          "clGetPlatformIDs",
	getPlatformInfo:         "clGetPlatformInfo",
	getDeviceIDs:            "clGetDeviceIDs",
	getDeviceInfo:           "clGetDeviceInfo",
	createContext:           "clCreateContext",
	releaseContext:          "clReleaseContext",
	createCommandQueue:      "clCreateCommandQueue",
	releaseCommandQueue:     "clReleaseCommandQueue",
	createBuffer:            "clCreateBuffer",
	createSubBuffer:         "clCreateSubBuffer",
	releaseMemObject:        "clReleaseMemObject",
	createProgramWithSource: "clCreateProgramWithSource",
	createProgramWithBinary: "clCreateProgramWithBinary",
	buildProgram:            "clBuildProgram",
	getProgramInfo:          "clGetProgramInfo",
	getProgramBuildInfo:     "clGetProgramBuildInfo",
	releaseProgram:          "clReleaseProgram",
	createKernel:            "clCreateKernel",
	getKernelWorkGroupInfo:  "clGetKernelWorkGroupInfo",
	setKernelArg:            "clSetKernelArg",
	releaseKernel:           "clReleaseKernel",
	enqueueNDRangeKernel:    "clEnqueueNDRangeKernel",
	enqueueWriteBuffer:      "clEnqueueWriteBuffer",
	enqueueReadBuffer:       "clEnqueueReadBuffer",
	enqueueCopyBuffer:       "clEnqueueCopyBuffer",
	enqueueFillBuffer:       "clEnqueueFillBuffer",
	enqueueMapBuffer:        "clEnqueueMapBuffer",
	enqueueUnmapMemObject:   "clEnqueueUnmapMemObject",
	flush:                   "clFlush",
	finish:                  "clFinish",
	waitForEvents:           "clWaitForEvents",
	getEventInfo:            "clGetEventInfo",
	getEventProfilingInfo:   "clGetEventProfilingInfo",
	releaseEvent:            "clReleaseEvent",
}

// A driver is the loaded OpenCL library. There is one for the whole process,
// and it is never unloaded: drivers keep threads of their own.
type driver struct {
	entries [functionCount]uintptr
	signals *dynlib.SignalGuard
	frames  sync.Pool // of *frame
	locks   sync.Map  // from a device's handle to its *sync.Mutex

	// The first enumeration initialises the drivers, and some of them report no
	// device to a second caller meanwhile.
	enumerating sync.Mutex
}

var loadDriver = sync.OnceValues(func() (*driver, error) { return openDriver(libraryNames()) })

func newDriver() *driver {
	d := &driver{signals: dynlib.NewSignalGuard()}
	d.frames.New = func() any { return &frame{driver: d} }
	return d
}

func openDriver(names []string) (*driver, error) {
	d := newDriver()
	defer d.signals.Protect()()

	library, err := dynlib.Open(names...)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoLibrary, err)
	}
	for fn, name := range functionNames {
		if d.entries[fn], err = library.Lookup(name); err != nil {
			return nil, fmt.Errorf("%w of version 1.2 or later: %w", ErrNoLibrary, err)
		}
	}
	return d, nil
}

// A frame holds the arguments of one call, and the small values that they
// point to. It is on the heap, where nothing moves, so its addresses may be
// passed as integers; and it is pooled, so a call allocates nothing.
type frame struct {
	driver *driver
	args   [10]uintptr
	sizes  [6]uintptr // arrays of size_t or of handles
	value  [4]byte    // a scalar argument
	number uint64     // a 64-bit result
	status int32      // errcode_ret, or another 32-bit result
	event  uintptr

	held  [4]unsafe.Pointer // keeps what hold was given alive
	nheld int
}

func (d *driver) frame() *frame { return d.frames.Get().(*frame) }

func (f *frame) free() {
	f.held, f.nheld = [4]unsafe.Pointer{}, 0
	f.driver.frames.Put(f)
}

// hold returns the address of Go memory, which stays valid until the frame is
// freed. Storing the pointer makes the compiler put that memory on the heap.
func hold[T any](f *frame, p *T) uintptr {
	f.held[f.nheld] = unsafe.Pointer(p)
	f.nheld++
	return uintptr(unsafe.Pointer(p))
}

// field returns the address of one of a frame's own fields.
func field[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

func (f *frame) invoke(fn function, args ...uintptr) uintptr {
	return dynlib.Call(f.driver.entries[fn], f.args[:copy(f.args[:], args)]...)
}

// call runs a function that returns a status.
func (f *frame) call(fn function, args ...uintptr) error {
	// The upper half of the register is undefined: cl_int has 32 bits.
	return check(fn, Code(f.invoke(fn, args...)))
}

// create runs a function that returns a handle. Its last parameter, which
// receives the status, is supplied here.
func (f *frame) create(fn function, args ...uintptr) (uintptr, error) {
	n := copy(f.args[:], args)
	f.args[n] = field(&f.status)
	handle := f.invoke(fn, f.args[:n+1]...)
	return handle, check(fn, Code(f.status))
}

// call runs a function whose arguments include no Go memory.
func (d *driver) call(fn function, args ...uintptr) error {
	f := d.frame()
	defer f.free()
	return f.call(fn, args...)
}

// release frees a handle once. It can fail only on an invalid handle, which
// this package never holds.
func (d *driver) release(fn function, handle *uintptr) {
	if *handle != 0 {
		_ = d.call(fn, *handle)
		*handle = 0
	}
}

// query runs one of the clGet…Info functions, whose leading arguments say what
// is asked of what, for a result of a fixed size.
func query[T any](d *driver, fn function, what ...uintptr) (T, error) {
	f := d.frame()
	defer f.free()
	result := new(T)
	err := f.call(fn, append(what, unsafe.Sizeof(*result), hold(f, result), 0)...)
	return *result, err
}

// queryString is query for text.
func queryString(d *driver, fn function, what ...uintptr) (string, error) {
	f := d.frame()
	defer f.free()
	if err := f.call(fn, append(what, 0, 0, field(&f.sizes[0]))...); err != nil {
		return "", err
	}
	text := make([]byte, f.sizes[0]+1)
	if err := f.call(fn, append(what, uintptr(len(text)), hold(f, &text[0]), 0)...); err != nil {
		return "", err
	}
	text, _, _ = bytes.Cut(text, []byte{0})
	return string(bytes.TrimSpace(text)), nil
}

// list runs clGetPlatformIDs or clGetDeviceIDs.
func list(d *driver, fn function, what ...uintptr) ([]uintptr, error) {
	d.enumerating.Lock()
	defer d.enumerating.Unlock()
	defer d.signals.Protect()()
	f := d.frame()
	defer f.free()

	f.status = 0
	if err := f.call(fn, append(what, 0, 0, field(&f.status))...); err != nil || f.status == 0 {
		return nil, err
	}
	handles := make([]uintptr, f.status)
	if err := f.call(fn, append(what, uintptr(len(handles)), hold(f, &handles[0]), 0)...); err != nil {
		return nil, err
	}
	return handles, nil
}

// cString returns text as C expects it.
func cString(text string) *byte { return &append([]byte(text), 0)[0] }
