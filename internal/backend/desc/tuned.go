package desc

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/kernels"
	"github.com/gptpipe/gptpipe/model"
)

// New builds the kernels and copies the weights to the device. Unless the options give
// settings, it takes the first from [tuning.Lookup] that the device accepts, and with which
// it passes a known-answer check.
func New(device Device, checkpoint *model.Checkpoint, config backend.Config, options Options) (b *Backend, err error) {
	config = config.For(checkpoint)
	if options.Settings != nil {
		return newFitted(device, checkpoint, config, options)
	}
	key, err := TuningKey(device, checkpoint.Config(), config, options)
	if err != nil {
		return nil, err
	}
	choices := tuning.Lookup(key, options.CacheDir, config.Logger)
	d := newDesign(device, checkpoint.Config(), config, options)
	setting, feature := d.optionalFeature()
	if setting != "" {
		choices = append(choices, tuning.Choice{Source: tuning.FromDefault, Result: tuning.Result{Settings: tuning.Settings{setting: 0}}})
	}
	for i, choice := range choices {
		options.Settings = choice.Settings
		if b, err = newChecked(key, device, checkpoint, config, options); err == nil {
			b.tuning = choice.Source
			return b, nil
		}
		switch {
		case !errors.Is(err, tuning.ErrUnfit) && !errors.Is(err, backend.ErrNoDevice), errors.Is(err, cl.MemObjectAllocationFailure):
			return nil, err // other settings would not help
		case choice.Source != tuning.FromDefault:
			config.Logger.Warn("tuned settings do not suit the device, and are ignored; run gptpipe tune again",
				zap.String("tuning", choice.Source), zap.Error(err))
		case i+1 < len(choices):
			config.Logger.Warn("the default kernels fail; trying them without "+feature, zap.Error(err))
		}
	}
	if !errors.Is(err, backend.ErrNoDevice) {
		err = device.cannotRun(err)
	}
	return nil, err
}

// optionalFeature returns what the default kernels use on this device but can do without, and
// the setting that turns it off. Both are empty if there is none.
func (d *design) optionalFeature() (setting, feature string) {
	if d.isHopper() {
		return "hopper", "Hopper's instructions"
	}
	if c, _ := d.device.subGroups(); c != nil && d.path == tuning.Portable {
		return "sub_groups", "sub-groups"
	}
	return "", ""
}

func newChecked(key tuning.Key, device Device, checkpoint *model.Checkpoint, config backend.Config, options Options) (*Backend, error) {
	b, err := newFitted(device, checkpoint, config, options)
	if err != nil || options.testHooks.unchecked {
		return b, err
	}
	if err := b.check(key, checkpoint); err != nil {
		_ = b.Close() // the device may be lost, which err says already
		return nil, err
	}
	return b, nil
}

// newFitted is newWith, but tries again with smaller groups where the device or a kernel
// allows fewer items than a default asks for. Settings that were given stay as they are.
func newFitted(device Device, checkpoint *model.Checkpoint, config backend.Config, options Options) (*Backend, error) {
	d, given := newDesign(device, checkpoint.Config(), config, options), options.Settings
	complete, err := given.Complete(d.spaceKey())
	if err != nil {
		return nil, err
	}
	for options.Settings = complete; ; {
		b, err := newWith(device, checkpoint, config, options)
		limit, ok := errors.AsType[*groupLimitError](err)
		if !ok || limit.allowed < tuning.LeastGroup || d.path == tuning.Serial {
			return b, err
		}
		smaller := options.Settings.WithinGroups(limit.allowed)
		if maps.Copy(smaller, given); maps.Equal(smaller, options.Settings) {
			return nil, err
		}
		options.Settings = smaller
	}
}

// TuningKey returns what [New] looks its settings up by. It does not call the driver.
func TuningKey(device Device, m model.Config, config backend.Config, options Options) (tuning.Key, error) {
	d := newDesign(device, m, config, options)
	if err := d.fitKV(); err != nil {
		return tuning.Key{}, err
	}
	digest, err := kernelDigest()
	return tuning.Key{
		Device: device.Name, Vendor: device.Vendor, Driver: device.Driver, Kernels: digest,
		Path: d.path, Fused: d.fuses(), Weights: config.Weights.String(),
		Block: tuning.Block{Width: m.Width, Heads: m.Heads, Inner: m.Inner}, Blocks: m.Blocks, Vocab: m.Vocab, Context: m.Context,
	}, err
}

// spaceKey returns the part of that key which decides the settings and their defaults.
func (d *design) spaceKey() tuning.Key { return tuning.Key{Path: d.path, Vendor: d.device.Vendor} }

func kernelDigest() (string, error) {
	digest := sha256.New()
	err := fs.WalkDir(kernels.Sources(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(kernels.Sources(), name)
		digest.Write(text)
		return err
	})
	return fmt.Sprintf("%x", digest.Sum(nil)[:8]), err
}
