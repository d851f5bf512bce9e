package tune

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/backend/knownanswer"
	"github.com/gptpipe/gptpipe/model"
)

// Serve is the child process that runs one candidate. It returns as soon as its
// input ends, even in the middle of a kernel that hangs, so that it cannot outlive
// a tuner that was killed. The caller must then exit, which frees the device.
func Serve(checkpoint *model.Checkpoint, in io.Reader, out io.Writer) error {
	c := &candidate{checkpoint: checkpoint}
	return serve(in, out, c.open, c.handle)
}

func serve(in io.Reader, out io.Writer, open func(setup) error, handle func(request) (reply, error)) error {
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
	requests := make(chan request, 1) // the tuner waits for each reply
	defer close(requests)
	go func() {
		respond(reply{}, open(s))
		for req := range requests {
			respond(handle(req))
		}
	}()
	for {
		var req request
		if err := decoder.Decode(&req); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		requests <- req
	}
}

// A candidate is a back end that was built with the settings under test.
type candidate struct {
	checkpoint *model.Checkpoint
	key        tuning.Key
	inputs     *inputs
	backend    backend.Backend
	limits     backend.Limits
	warnings   knownanswer.Warnings

	workload tuning.Workload // the one that the KV pages are set up for
	probes   []knownanswer.Probe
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
	c.key, c.inputs = s.Key, newInputs(s.Key)
	config := c.inputs.config(c.checkpoint.Config(), s.Weights)
	config.Logger = c.warnings.Watch(zap.NewNop())
	// Settings that are not nil keep saved and shipped ones out of it.
	b, err := desc.New(devices[i], c.checkpoint, config, desc.Options{Launch: s.Launch, Settings: merged(s.Settings, nil), CacheDir: s.CacheDir})
	if err != nil {
		return err
	}
	c.backend, c.limits = b, b.Info().Limits
	c.warnings.Take() // only those of cycles count against the candidate
	if needed := c.inputs.pageCount(); c.limits.Pages < needed {
		return fmt.Errorf("the workloads need %d KV pages, and the device has room for %d", needed, c.limits.Pages)
	}
	return nil
}

func (c *candidate) handle(req request) (r reply, err error) {
	if req.Workload != c.workload {
		shapes := shapesOf(c.key, req.Workload)
		c.workload, c.probes = req.Workload, c.inputs.timedCycles(shapes)
		if err := knownanswer.Run(c.backend, c.limits, c.inputs.setupCycles(shapes, c.limits.Rows)); err != nil {
			return r, err
		}
		if err := knownanswer.Run(c.backend, c.limits, c.probes); err != nil {
			return r, err
		}
		r.Answers = knownanswer.Answers(c.probes...)
	}
	for range req.Rounds {
		start := time.Now()
		if err := knownanswer.Run(c.backend, c.limits, c.probes); err != nil {
			return r, err
		}
		r.Microseconds = append(r.Microseconds, float64(max(time.Since(start), 1))/1e3/float64(len(c.probes)))
	}
	if req.Rounds > 0 {
		r.Answers = append(r.Answers, knownanswer.Answers(c.probes...)...)
	}
	// A megakernel that times out is replaced by coils, whose time is not the candidate's.
	if warning := c.warnings.Take(); warning != "" {
		return r, errors.New(warning)
	}
	return r, nil
}
