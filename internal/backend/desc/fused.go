package desc

import (
	"cmp"
	"math"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

const (
	// defaultPatience is the most times that a wait in a fused launch looks:
	// about a tenth of a second of running. Time in which another process has the
	// device does not count.
	defaultPatience = 1 << 18
	// firstRest is the number of cycles that run as coils after a stall. It
	// doubles with each further stall.
	firstRest = 1 << 10
)

// fusion is the state of a back end's fused launches.
type fusion struct {
	flying  int    // fused flights; while there are any, the device's lock is held
	tag     uint32 // the last that a solo launch used
	stalls  int
	resting int // cycles until the next fused launch
}

// fuses reports whether cycles may be fused at all. A fused launch finds every
// tensor and page from two pointers.
func (d *design) fuses() bool {
	return d.path == tuning.Tensor && d.options.Launch == Automatic && d.embeds() && d.answers() &&
		len(d.master.Parts) == 1 && d.kvBlocks == d.model.Blocks && d.sizes.Head() <= 128
}

// fusedGroups returns the size of a fused launch. A group that can be launched
// at all fits on a compute unit, so one for each can run side by side.
func (d *design) fusedGroups() int { return cmp.Or(d.options.trial.groups, d.device.cl.ComputeUnits) }

func (d *design) patience() int32 { return cmp.Or(d.options.trial.patience, defaultPatience) }

// beginFusion returns the step that runs a flight in one launch, or none.
//
// Two fused launches on one device could each hold compute units that the other
// waits for. So while another back end has any in flight, this one uses coils.
func (b *Backend) beginFusion(f *flight) step {
	picks := len(f.cycle.Picks)
	fused := b.kernels.batch
	switch {
	case b.fusion.resting > 0:
		b.fusion.resting--
		return step{}
	case f.picks[hiddenPicks] > 0:
		return step{}
	case f.rows == 1 && picks == 1 && b.kernels.solo.kernel != nil:
		fused = b.kernels.solo
	case fused.kernel == nil || max(f.rows, picks) > b.settings["batch_rows"]:
		return step{}
	}
	if b.fusion.flying == 0 && !b.device.cl.Exclusive().TryLock() {
		return step{}
	}
	b.fusion.flying++
	f.fused = true
	recordsAt[planHeader](f.up.memory, 0, 1)[0].tag = b.fusion.tag + 1
	return fused
}

func (b *Backend) endFusion(f *flight) {
	if !f.fused {
		return
	}
	f.fused = false
	if b.fusion.flying--; b.fusion.flying == 0 {
		b.device.cl.Exclusive().Unlock()
	}
}

func (b *Backend) launchFused(f *flight, fused step) {
	groups := b.fusedGroups()
	if stalls := b.options.trial.stalls; stalls != nil && stalls() {
		groups--
	}
	b.launch(f, fused, wholeCycle, 0, groups, 1)

	// Before tags come round again, the letters that bear old ones are erased.
	tags := uint32(b.model.Blocks + 1)
	if b.fusion.tag += tags; b.fusion.tag > math.MaxUint32-2*tags {
		b.fusion.tag = 0
		f.note(b.queue.EnqueueFillBuffer(b.buffers.mail, 0, 0, b.buffers.mail.Size(), f.timeline.mark(backend.Download, 0)))
	}
}

// replay runs a stalled flight, and all that were queued behind it, again as
// coils. They wrote only what they will now write again.
func (b *Backend) replay(flights []*flight) error {
	b.fusion.resting = firstRest << min(b.fusion.stalls, 16)
	b.fusion.stalls++
	b.config.Logger.Warn("a fused launch timed out; its cycle runs again as coils",
		zap.String("device", b.device.ID), zap.Int("cycles_until_fused_again", b.fusion.resting))
	if err := b.queue.Finish(); err != nil {
		return err
	}
	if err := b.queue.EnqueueFillBuffer(b.buffers.report, 0, 0, 4, nil); err != nil {
		return err
	}
	for _, f := range flights {
		b.endFusion(f)
		if err := b.enqueue(f, step{}); err != nil {
			return err
		}
	}
	return nil
}
