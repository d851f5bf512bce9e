package cl

const contextPlatform = 0x1084

// A Context owns the buffers, programs and queues of one device.
type Context struct {
	driver *driver
	handle uintptr
	device *Device
}

// CreateContext opens a device.
func CreateContext(device *Device) (*Context, error) {
	d := device.Platform.driver
	defer d.signals.Protect()()
	f := d.frame()
	defer f.free()

	f.sizes = [6]uintptr{contextPlatform, device.Platform.handle, 0, device.handle}
	properties, devices := field(&f.sizes[0]), field(&f.sizes[3])
	handle, err := f.create(createContext, properties, 1, devices, 0, 0)
	if err != nil {
		return nil, explain(err, "%s", device.Name)
	}
	return &Context{driver: d, handle: handle, device: device}, nil
}

// Release frees the context, once everything made from it is released too.
func (c *Context) Release() {
	if c != nil {
		c.driver.release(releaseContext, &c.handle)
	}
}

// create makes an object in the context, which is the call's first argument.
func (c *Context) create(f *frame, fn function, args ...uintptr) (uintptr, error) {
	if c.handle == 0 {
		return 0, refuse(fn, invalidContext, "the context was released")
	}
	return f.create(fn, append([]uintptr{c.handle}, args...)...)
}
