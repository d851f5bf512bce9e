package desc

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/kernels"
	"github.com/gptpipe/gptpipe/model"
)

// New builds the kernels and copies the weights to the device. Unless the options
// give settings, it takes the first from [tuning.Lookup] that the device accepts.
// Stale ones must also pass a known-answer check.
func New(device Device, checkpoint *model.Checkpoint, config backend.Config, options Options) (b *Backend, err error) {
	if options.Settings != nil {
		return newWith(device, checkpoint, config, options)
	}
	key, err := TuningKey(device, checkpoint.Config(), config, options)
	if err != nil {
		return nil, err
	}
	for _, choice := range tuning.Lookup(key, options.CacheDir, config.Logger) {
		options.Settings = choice.Settings
		if choice.Stale {
			b, err = newChecked(key, device, checkpoint, config, options)
		} else {
			b, err = newWith(device, checkpoint, config, options)
		}
		if err == nil {
			b.tuning = choice.Source
			return b, nil
		}
		othersMayWork := errors.Is(err, tuning.ErrUnfit) || errors.Is(err, backend.ErrNoDevice) || errors.Is(err, errCheck)
		if choice.Source == tuning.FromDefault || !othersMayWork {
			break
		}
		config.Logger.Warn("tuned settings do not suit the device, and are ignored; run gptpipe tune again",
			zap.String("tuning", choice.Source), zap.Error(err))
	}
	return nil, err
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
