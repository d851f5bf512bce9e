package cl

import (
	"errors"
	"os"
	"strings"
	"testing"
)

const testSource = `
kernel void add(global uchar *x, int amount) { x[get_global_id(0)] += amount; }

kernel void echo(global uint *out, global uint *absent, int i, float f) {
	out[0] = absent == 0; out[1] = i; out[2] = as_uint(f);
	for (int d = 0; d < 3; d++) { out[3 + d] = get_global_size(d); out[6 + d] = get_local_size(d); }
}`

// A rig is the first device, opened, with testSource built.
type rig struct {
	testing.TB
	device  *Device
	context *Context
	queue   *CommandQueue
	program *Program
}

// firstDevice skips where there is none, but fails in CI, which installs one.
func firstDevice(t testing.TB) *Device {
	t.Helper()
	platforms, err := Platforms()
	for _, p := range platforms {
		var devices []*Device
		if devices, err = p.Devices(); err == nil {
			return devices[0]
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatal(err)
	}
	t.Skip(err)
	return nil
}

func newRig(t testing.TB) *rig {
	t.Helper()
	r := &rig{TB: t, device: firstDevice(t)}
	var err error
	r.context, err = CreateContext(r.device)
	r.must(err)
	t.Cleanup(r.context.Release)
	r.queue, err = r.context.CreateCommandQueue(true)
	r.must(err)
	t.Cleanup(r.queue.Release)
	r.program, err = r.context.BuildProgram(testSource, "", "")
	r.must(err)
	t.Cleanup(r.program.Release)
	return r
}

func (r *rig) must(errs ...error) {
	r.Helper()
	if err := errors.Join(errs...); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) buffer(content []byte) *MemObject {
	r.Helper()
	b, err := r.context.CreateBuffer(MemReadWrite, int64(len(content)))
	r.must(err)
	r.Cleanup(b.Release)
	r.must(r.queue.EnqueueWriteBuffer(b, true, 0, content, nil))
	return b
}

func (r *rig) read(b *MemObject) []byte {
	r.Helper()
	content := make([]byte, b.Size())
	r.must(r.queue.EnqueueReadBuffer(b, true, 0, content, nil))
	return content
}

func (r *rig) kernel(name string) *Kernel {
	r.Helper()
	k, err := r.program.CreateKernel(name)
	r.must(err)
	r.Cleanup(k.Release)
	return k
}

// add runs the kernel of that name over the first four bytes of b.
func (r *rig) add(b *MemObject, amount int32, event *Event) {
	r.Helper()
	k := r.kernel("add")
	r.must(k.SetArgBuffer(0, b), k.SetArgInt32(1, amount), r.queue.EnqueueKernel(k, [3]int{4}, [3]int{4}, event))
}

func wantMessage(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error is %v, want it to mention %q", err, part)
		}
	}
}
