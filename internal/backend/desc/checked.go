package desc

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/backend/knownanswer"
	"github.com/gptpipe/gptpipe/model"
)

// errCheck marks a back end that was built, but was not shown to give right answers.
var errCheck = errors.New("the known-answer check failed")

// newChecked is newWith, followed by a known-answer check unless the cache records
// that the same build has passed one.
func newChecked(key tuning.Key, device Device, checkpoint *model.Checkpoint, config backend.Config, options Options) (*Backend, error) {
	settings, err := options.Settings.Complete(key)
	if err != nil {
		return nil, err
	}
	var warnings knownanswer.Warnings
	log := config.Logger
	config.Logger = warnings.Watch(log)
	b, err := newWith(device, checkpoint, config, options)
	if err != nil {
		return nil, err
	}

	m := checkpoint.Config()
	m.Context = config.Positions(m)
	build := tuning.Build{Key: key, Model: fmt.Sprintf("%+v", m), Settings: settings}
	build.FirstBlock, build.EndBlock = config.Range(m)
	rows := knownanswer.LargestCycle(m, b.Info().Limits)
	if options.CacheDir != "" && build.Passed(options.CacheDir, rows) {
		return b, nil
	}

	log.Info("checking the kernels' answers against the device cpu", zap.String("device", device.ID))
	warnings.Take() // those of building are not about the check's cycles
	if err := knownanswer.Check(b, checkpoint, config); err != nil {
		return nil, errors.Join(fmt.Errorf("%w: %w", errCheck, err), b.Close())
	}
	// After a warning some cycles ran on other kernels, so the next start checks again.
	if options.CacheDir != "" && warnings.Take() == "" {
		if err := build.RecordPass(options.CacheDir, rows); err != nil {
			log.Warn("a known-answer check cannot be recorded, so every start will repeat it", zap.Error(err))
		}
	}
	return b, nil
}
