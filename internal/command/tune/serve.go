package tune

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/model"
)

// Serve is the child process that runs one candidate. It returns as soon as its
// input ends, even in the middle of a kernel that hangs, so that it cannot outlive
// a tuner that was killed. The caller must then exit, which frees the device.
func Serve(checkpoint *model.Checkpoint, in io.Reader, out io.Writer) error {
	c := &candidate{checkpoint: checkpoint}
	return serve(in, out, c.open, c.obey)
}

func serve(in io.Reader, out io.Writer, open func(setup) error, obey func(order) (reply, error)) error {
	respond := func(r reply, err error) {
		if err != nil {
			r = reply{Error: err.Error()}
		}
		line, _ := json.Marshal(r) // it holds no NaN
		fmt.Fprintf(out, "\n%s%s\n", replyPrefix, line)
	}
	decoder := json.NewDecoder(in)
	var s setup
	if err := decoder.Decode(&s); err != nil {
		return fmt.Errorf("reading the tuner's setup: %w", err)
	}
	orders := make(chan order, 1) // the tuner waits for each reply
	defer close(orders)
	go func() {
		respond(reply{}, open(s))
		for o := range orders {
			respond(obey(o))
		}
	}()
	for {
		var o order
		if err := decoder.Decode(&o); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		orders <- o
	}
}

// A candidate is a back end that was built with the settings on trial.
type candidate struct {
	checkpoint *model.Checkpoint
	key        tuning.Key
	script     *script
	backend    backend.Backend
	limits     backend.Limits
	warning    atomic.Pointer[string] // the back end's last

	workload tuning.Workload // whose prelude the KV pages hold
	steps    []step
}

func (c *candidate) open(s setup) error {
	devices, err := desc.Devices()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(devices, func(d desc.Device) bool { return d.ID == s.Device && d.Name == s.Key.Device })
	if i < 0 {
		return fmt.Errorf("%s (%s) is gone", s.Device, s.Key.Device)
	}
	c.key, c.script = s.Key, newScript(s.Key)
	config := c.script.config(c.checkpoint.Config(), s.Weights)
	warnings := zapcore.NewCore(zapcore.NewConsoleEncoder(zapcore.EncoderConfig{}), zapcore.AddSync(io.Discard), zap.WarnLevel)
	config.Logger = zap.New(warnings, zap.Hooks(func(entry zapcore.Entry) error {
		c.warning.Store(&entry.Message)
		return nil
	}))
	// Settings that are not nil keep saved and shipped ones out of it.
	b, err := desc.New(devices[i], c.checkpoint, config, desc.Options{Launch: s.Launch, Settings: merged(s.Settings, nil), CacheDir: s.CacheDir})
	if err != nil {
		return err
	}
	c.backend, c.limits = b, b.Info().Limits
	c.warning.Store(nil)
	if needed := len(slices.Concat(c.script.pages...)); c.limits.Pages < needed {
		return fmt.Errorf("the workloads need %d KV pages, and the device has room for %d", needed, c.limits.Pages)
	}
	return nil
}

func (c *candidate) obey(o order) (r reply, err error) {
	if o.Workload != c.workload {
		scenes := round(c.key, o.Workload)
		c.workload, c.steps = o.Workload, c.script.steps(scenes)
		if err := play(c.backend, c.limits, c.script.prelude(scenes, c.limits.Rows)); err != nil {
			return r, err
		}
		if err := play(c.backend, c.limits, c.steps); err != nil {
			return r, err
		}
		r.Answers = c.answers()
	}
	for range o.Rounds {
		start := time.Now()
		if err := play(c.backend, c.limits, c.steps); err != nil {
			return r, err
		}
		r.Microseconds = append(r.Microseconds, float64(max(time.Since(start), 1))/1e3/float64(len(c.steps)))
	}
	if o.Rounds > 0 {
		r.Answers = append(r.Answers, c.answers()...)
	}
	// A fused launch that stalls is mended with coils, which is not what is on trial.
	if warning := c.warning.Load(); warning != nil {
		return r, errors.New(*warning)
	}
	return r, nil
}

func (c *candidate) answers() []answer {
	const impossible = 1e9 // JSON has no NaN
	var answers []answer
	for _, step := range c.steps {
		for i, result := range step.cycle.Results {
			if !result.Finite() {
				result.LogProb = impossible
			}
			answers = append(answers, answer{step.places[i], step.cycle.Picks[i].Want == backend.WantSample, result.Token, result.LogProb})
		}
	}
	return answers
}
