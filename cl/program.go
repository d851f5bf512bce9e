package cl

import "errors"

const (
	programBinarySizes = 0x1165
	programBinaries    = 0x1166
	programBuildLog    = 0x1183
)

// A Program is compiled OpenCL C.
type Program struct {
	context *Context
	handle  uintptr
	cached  bool // it was built from a binary in the cache
}

// BuildProgram compiles source with the given compiler options. If that fails,
// the error carries the build log.
//
// Unless cacheDir is empty, the binary is kept there for the next build of the
// same source and options on the same device and driver. Files that the source
// includes are not part of that key. Processes may share the folder. An entry
// that cannot be read, used or written costs a compilation, never an error.
func (c *Context) BuildProgram(source, options, cacheDir string) (*Program, error) {
	return c.BuildEditedProgram(source, options, cacheDir, nil)
}

// BuildEditedProgram is [Context.BuildProgram], but passes the compiler's binary
// through edit, unless that is nil, and loads the result. It is for drivers whose
// binaries are text, as NVIDIA's PTX is. The cache keeps the edited binary, so the
// same source must always be edited in the same way.
func (c *Context) BuildEditedProgram(source, options, cacheDir string, edit func(binary []byte) ([]byte, error)) (*Program, error) {
	defer c.driver.signals.Protect()()
	var entry cacheEntry
	if cacheDir != "" {
		entry = newCacheEntry(cacheDir, c.device, source, options, edit != nil)
		if binary, ok := entry.load(); ok {
			if p, err := c.buildBinary(binary, options); err == nil {
				p.cached = true
				return p, nil
			}
		}
	}
	p, err := c.buildSource(source, options)
	if err != nil || entry == "" && edit == nil {
		return p, err
	}
	binary, err := p.binary()
	if edit != nil {
		p.Release()
		if err == nil {
			binary, err = edit(binary)
		}
		if err == nil {
			p, err = c.buildBinary(binary, options)
		}
		if err != nil {
			return nil, err
		}
	}
	if entry != "" && err == nil {
		_ = entry.store(binary) // a cache that is read-only or full only costs time
	}
	return p, nil
}

func (c *Context) buildSource(source, options string) (*Program, error) {
	f := c.driver.frame()
	defer f.free()
	f.sizes[0] = hold(f, cString(source))
	handle, err := c.create(f, createProgramWithSource, 1, field(&f.sizes[0]), 0)
	if err != nil {
		return nil, err
	}
	return c.build(&Program{context: c, handle: handle}, options)
}

func (c *Context) buildBinary(binary []byte, options string) (*Program, error) {
	if len(binary) == 0 {
		return nil, errors.New("the program's binary is empty")
	}
	f := c.driver.frame()
	defer f.free()
	f.sizes = [6]uintptr{c.device.handle, uintptr(len(binary)), hold(f, &binary[0])}
	devices, lengths, binaries := field(&f.sizes[0]), field(&f.sizes[1]), field(&f.sizes[2])
	handle, err := c.create(f, createProgramWithBinary, 1, devices, lengths, binaries, 0)
	if err != nil {
		return nil, err
	}
	return c.build(&Program{context: c, handle: handle}, options)
}

// build compiles p, and releases it if that fails.
func (c *Context) build(p *Program, options string) (*Program, error) {
	f := c.driver.frame()
	defer f.free()
	f.sizes[0] = c.device.handle
	err := f.call(buildProgram, p.handle, 1, field(&f.sizes[0]), hold(f, cString(options)), 0, 0)
	if err != nil {
		log, _ := queryString(c.driver, getProgramBuildInfo, p.handle, c.device.handle, programBuildLog)
		p.Release()
		return nil, explain(err, "on %s with options %q:\n%s", c.device.Name, options, log)
	}
	return p, nil
}

func (p *Program) binary() ([]byte, error) {
	d := p.context.driver
	size, err := query[uintptr](d, getProgramInfo, p.handle, programBinarySizes)
	if err != nil {
		return nil, err
	}
	if size == 0 {
		return nil, errors.New("the driver gives no binaries")
	}
	binary := make([]byte, size)
	f := d.frame()
	defer f.free()
	f.sizes[0] = hold(f, &binary[0])
	return binary, f.call(getProgramInfo, p.handle, programBinaries, handleSize, field(&f.sizes[0]), 0)
}

// Release frees the program, once its kernels are released too.
func (p *Program) Release() {
	if p != nil {
		p.context.driver.release(releaseProgram, &p.handle)
	}
}
