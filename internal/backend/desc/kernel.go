package desc

import (
	"fmt"
	"slices"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// A kernel is an OpenCL kernel whose arguments are bound by name.
type kernel struct {
	*program
	handle     *cl.Kernel
	parameters []parameter
}

// arguments are values by the name of a kernel's parameter: a *cl.MemObject for a
// pointer, an int or a float32.
type arguments map[string]any

// newKernel makes a kernel of a built program, with every parameter set.
func (b *Backend) newKernel(p *program, name string, args arguments) (*kernel, error) {
	handle, err := p.built.CreateKernel(name)
	if err != nil {
		return nil, err
	}
	b.owned = append(b.owned, handle)
	if limit := b.options.testHooks.kernelLimit; limit != nil {
		handle.MaxWorkGroupSize = limit(name)
	}
	k := &kernel{program: p, handle: handle, parameters: p.signatures[name]}
	if err := b.checkFit(k); err != nil {
		return nil, err
	}
	for _, parameter := range k.parameters {
		if err := k.set(parameter.name, args[parameter.name]); err != nil {
			return nil, err
		}
	}
	return k, nil
}

// set gives a parameter a value of its type. It holds for all later launches.
func (k *kernel) set(name string, value any) error {
	if i := slices.IndexFunc(k.parameters, func(p parameter) bool { return p.name == name }); i >= 0 {
		if buffer, ok := value.(*cl.MemObject); ok && k.parameters[i].kind == "*" {
			return k.handle.SetArgBuffer(i, buffer)
		} else if n, ok := value.(int); ok && k.parameters[i].kind == "int" {
			return k.handle.SetArgInt32(i, int32(n))
		} else if x, ok := value.(float32); ok && k.parameters[i].kind == "float" {
			return k.handle.SetArgFloat32(i, x)
		}
	}
	return fmt.Errorf("kernel %s has no parameter %s of the type given", k.handle.Name, name)
}

// A groupLimitError is a [tuning.ErrUnfit] that smaller groups may mend.
type groupLimitError struct {
	kernel          string
	wanted, allowed int
}

func (e *groupLimitError) Error() string {
	return fmt.Sprintf("%v: %s wants %d items in a group, and the device allows it %d", tuning.ErrUnfit, e.kernel, e.wanted, e.allowed)
}

func (*groupLimitError) Unwrap() error { return tuning.ErrUnfit }

// checkFit compares a kernel with the device's limits. NVIDIA's driver reports
// lower ones than it keeps to, and refuses what does not fit when it builds.
func (d *design) checkFit(k *kernel) error {
	switch device := d.device.cl; {
	case device.ComputeCapability > 0:
	case k.group > k.handle.MaxWorkGroupSize:
		return &groupLimitError{k.handle.Name, k.group, k.handle.MaxWorkGroupSize}
	case k.handle.LocalMemSize > device.LocalMemSize:
		return fmt.Errorf("%w: %s wants %d bytes of local memory, and %s has %d",
			tuning.ErrUnfit, k.handle.Name, k.handle.LocalMemSize, device.Name, device.LocalMemSize)
	}
	return nil
}
