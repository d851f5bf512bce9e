// Package desc is the OpenCL back end. It describes a model to a device: each
// kernel is bound once to its views of the master and to the work buffers, so a
// cycle costs one upload, its launches and one download.
//
// A cycle is launched either as coils, kernel by kernel (coils.go), or fused into
// one launch of a megakernel (megakernel.go). Both start in submit.go. The OpenCL C
// is in package kernels.
package desc

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/layout"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/model"
)

// Launch is the way in which a device is given a cycle. The numbers are those of
// pipe.Launch.
type Launch int

// The launch modes.
const (
	Automatic     Launch = iota // fused where the device and the cycle allow it, else coils
	Coils                       // never fused
	PortableCoils               // never fused, and no vendor code
)

// Options say how a back end uses its device. The zero value gives the defaults.
type Options struct {
	Launch   Launch
	Settings tuning.Settings // for the path that [PathOf] names; with nil, [New] looks them up and checks the answers
	CacheDir string          // of compiled programs and saved tuning; "" for none
	// MemoryBytes is the share of the device's memory that may be used, and
	// MaxAllocBytes the largest part of the master. 0 leaves each to the device.
	MemoryBytes, MaxAllocBytes int64

	testHooks testHooks
}

// testHooks let tests run kernels on a device that would not choose them, and inject faults.
type testHooks struct {
	path        tuning.Path // in place of Serial, with the portable primitives
	groups      int         // of a megakernel
	maxSpins    int32
	inlinePages int
	stalls      func() bool         // says whether to leave a group out of the next launch of one
	launched    func(*kernel)       // sees each launch
	damagePTX   func([]byte) []byte // changes what the driver compiled for Hopper, before it is edited

	unchecked    bool                         // leaves out the known-answer check
	damageSource func(string) string          // changes a program before it is compiled
	kernelLimit  func(name string) int        // gives the most items in a kernel's group
	cycleTime    func(rows int) time.Duration // in place of the time that was measured
	allocateErr  error                        // what allocating the work buffers ends with
	clockSpeed   float64                      // of the device's clock, where 0 is right
}

// PathOf returns the set of kernels that runs a model on a device. Tensor
// cores round their inputs to f16, so f32 weights take the portable kernels.
func PathOf(device Device, weights model.Precision, launch Launch) tuning.Path {
	switch {
	case device.wantsSerial():
		return tuning.Serial
	case device.cl.ComputeCapability >= 80 && weights != model.F32 && launch != PortableCoils:
		return tuning.Tensor
	}
	return tuning.Portable
}

// A design is all that is decided about a back end before the driver is called.
type design struct {
	device     Device
	model      model.Config
	arch       arch.Config // the same, with its table of tensors
	config     backend.Config
	options    Options
	first, end int // the range of blocks

	path     tuning.Path
	vendor   int // the compute capability that kernels may use, or 0
	settings tuning.Settings
	sizes    sizes
	formats  layout.Formats
	matrices [arch.Layers]layout.Tensor
	master   layout.Master
	limits   backend.Limits
	steps    []promptStep // of a block in the prompt megakernel
	kvBlocks int          // blocks in one KV buffer

	unchecked    string // why the megakernels may not run although they were built, or ""
	hopperFailed bool   // the programs for sm_90a could not be built
}

func newDesign(device Device, m model.Config, config backend.Config, options Options) design {
	d := design{device: device, model: m, arch: arch.Of(m), config: config, options: options}
	d.first, d.end = config.Range(m)
	d.path = PathOf(device, config.Weights, options.Launch)
	if d.path == tuning.Tensor {
		d.vendor = device.cl.ComputeCapability
	}
	d.path = cmp.Or(options.testHooks.path, d.path)
	d.formats = layout.FormatsOf(d.arch, d.format(), config.Schemes)
	d.sizes, d.matrices, d.steps = sizesOf(d.arch), matricesOf(d.arch, d.formats), d.promptSteps()
	d.master = layout.New(d.arch, d.formats, d.first, d.end, d.maxPart())
	d.limits = d.cycleLimits()
	return d
}

func (d *design) maxPart() int64  { return cmp.Or(d.options.MaxAllocBytes, d.device.cl.MaxAllocSize) }
func (d *design) embeds() bool    { return d.first == 0 }
func (d *design) hasLMHead() bool { return d.end == d.model.Blocks }

// A Backend runs cycles on an OpenCL device.
type Backend struct {
	design
	tuning  string // where the settings came from, if they were looked up
	context *cl.Context
	// Profiling is fixed when a queue is made, and slows launches down.
	plain, profiling, queue *cl.CommandQueue

	weights *model.Master
	buffers buffers
	kernels boundKernels
	owned   []interface{ Release() } // buffers, programs and kernels

	slots     []slot
	submitted int           // cycles so far
	inFlight  []*submission // oldest first
	spare     []*submission
	fusion    fusion
	clock     clock

	programsDigest string
	cycleRows      int  // the most rows in a cycle; see watchdog.go
	clockInTicks   bool // see clock.go
}

// newWith is [New] with exactly the settings in options.
func newWith(device Device, checkpoint *model.Checkpoint, config backend.Config, options Options) (*Backend, error) {
	b := &Backend{
		design: newDesign(device, checkpoint.Config(), config, options),
		slots:  make([]slot, config.Slots),
	}
	var err error
	if b.settings, err = options.Settings.Complete(b.spaceKey()); err != nil {
		return nil, err
	}
	b.limits.Depth, b.limits.FlushEvery = b.settings["queue_depth"], b.settings["flush_every"]
	b.cycleRows = b.limits.Rows
	if err := b.fitKV(); err != nil {
		return nil, err
	}
	if err := b.open(checkpoint); err != nil {
		b.release()
		if driver := new(cl.Error); errors.As(err, &driver) {
			err = device.cannotRun(err)
		}
		return nil, err
	}
	return b, nil
}

func (b *Backend) open(checkpoint *model.Checkpoint) (err error) {
	if b.context, err = cl.CreateContext(b.device.cl); err != nil {
		return err
	}
	if b.plain, err = b.context.CreateCommandQueue(false); err != nil {
		return err
	}
	if b.profiling, err = b.context.CreateCommandQueue(true); err != nil {
		return err
	}
	b.queue = b.plain

	var loading errgroup.Group
	loading.Go(func() (err error) {
		b.weights, err = model.NewMaster(b.context, checkpoint, model.MasterConfig{
			Weights: b.config.Weights, FirstBlock: b.first, Blocks: b.end - b.first, MaxAllocBytes: b.maxPart(),
		})
		return err
	})
	programs, err := b.build()
	if err := cmp.Or(loading.Wait(), err); err != nil {
		return err
	}
	b.programsDigest = digestOf(programs)
	if err := b.allocate(); err != nil {
		return err
	}
	if err := b.findClockUnit(); err != nil {
		return err
	}
	return b.bind(programs)
}

// Info describes the device.
func (b *Backend) Info() backend.Info {
	method := "portable coils"
	whyCoils := cmp.Or(b.whyNotFused(), "tuning turned the megakernels off, or they could not be built")
	if b.fuses() && (b.kernels.decode8 != nil || b.kernels.decode16 != nil) {
		method, whyCoils = "fused", ""
	} else if b.path == tuning.Tensor {
		method = "coils"
	}
	return backend.Info{
		Device: b.device.ID, Name: b.device.Name, Driver: b.device.Driver, Method: method, WhyCoils: whyCoils, Tuning: b.tuning,
		WeightBytes: b.master.Bytes(), PageBytes: int64(b.end-b.first) * b.pageBytes(), Limits: b.cycleLimitsInForce(),
	}
}

// Close drains the device and frees everything.
func (b *Backend) Close() error {
	if b.context == nil {
		return nil
	}
	err := b.queue.Finish()
	b.release()
	return b.lost(err)
}

func (b *Backend) release() {
	for _, f := range append(b.inFlight, b.spare...) {
		b.endFusion(f)
		f.release(b.queue)
	}
	b.plain.Release()
	b.profiling.Release()
	for _, handle := range b.owned {
		handle.Release()
	}
	if b.weights != nil {
		b.weights.Release()
	}
	b.context.Release()
	b.context, b.inFlight, b.spare = nil, nil, nil
}

// lost turns a driver's error into a [backend.ErrDeviceLost].
func (b *Backend) lost(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %s (%s): %w", backend.ErrDeviceLost, b.device.ID, b.device.Name, err)
}
