package tune

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// timedRounds is the number of rounds whose median is a candidate's time.
const timedRounds = 5

// A candidateProcess is a child that is ready to be timed, or the reason why it is not.
type candidateProcess struct {
	*child
	err error
}

// withProcesses locks a device, starts a process for each candidate, and once all
// have built their kernels and loaded the model hands them to use. Building takes
// seconds and timing far less, so building in parallel is where a many-core host
// gains. No process starts, loads or exits during use, so nothing disturbs the times.
func (t *tuner) withProcesses(ctx context.Context, on device, candidates []tuning.Settings, use func([]candidateProcess) error) error {
	unlock, err := on.lock(ctx, func() { t.report(Progress{Note: "waiting for another tuner to leave " + on.id}) })
	if err != nil {
		return err
	}
	defer unlock()
	processes := make([]candidateProcess, len(candidates))
	each := func(do func(i int, p *candidateProcess)) {
		var all sync.WaitGroup
		for i := range processes {
			all.Go(func() { do(i, &processes[i]) })
		}
		all.Wait()
	}
	defer each(func(_ int, p *candidateProcess) { p.stop() })
	each(func(i int, p *candidateProcess) {
		s := t.setup
		s.Device, s.Settings = on.id, candidates[i]
		p.child, p.err = startChild(ctx, t.Command, t.Timeout, s)
	})
	return use(processes)
}

// measure returns a candidate's median time, if its answers are right.
func (t *tuner) measure(ctx context.Context, p candidateProcess, workload tuning.Workload, rounds int) (float64, error) {
	if p.err != nil {
		return 0, p.err
	}
	r, err := p.ask(ctx, request{workload, rounds}, Crash)
	if err != nil {
		p.stop() // a kernel that hangs would slow all who follow
		return 0, err
	}
	if deviation := t.reference.Deviation(r.Answers).LogProb; !(deviation <= t.tolerance) {
		return 0, faultf(WrongResult, "a log-probability of %s is off by %.3g, and %.3g is allowed", workload, deviation, t.tolerance)
	}
	return median(r.Microseconds), nil
}

// calibrate runs the defaults, which builds the kernels that candidates share, and
// learns how far rounding alone takes this device from the reference.
func (t *tuner) calibrate(ctx context.Context) error {
	const mostRounding, margin, floor = 0.5, 3, 0.002
	return t.withProcesses(ctx, t.devices[0], []tuning.Settings{nil}, func(processes []candidateProcess) error {
		worst, err := 0.0, processes[0].err
		for _, workload := range Workloads() {
			if err == nil {
				var r reply
				r, err = processes[0].ask(ctx, request{Workload: workload}, Crash)
				worst = max(worst, t.reference.Deviation(r.Answers).LogProb)
			}
		}
		if err == nil && !(worst <= mostRounding) {
			err = faultf(WrongResult, "a log-probability is %.3g from that of the device cpu", worst)
		}
		if err != nil {
			return fmt.Errorf("%s cannot be tuned, because the default settings fail: %w", t.devices[0].id, err)
		}
		t.tolerance = margin*worst + floor
		return nil
	})
}

// evaluate measures a journal's unfinished trials on all devices, and saves each
// result as it comes. A wave is the candidates that one device builds in parallel;
// none starts after a deadline that is not zero.
func (t *tuner) evaluate(ctx context.Context, j *journal, deadline time.Time) error {
	var mu sync.Mutex // guards queue and the journal
	queue := j.unfinished()
	share := (len(queue) + len(t.devices) - 1) / len(t.devices)
	take := func(parallel int) (wave []*trial, candidates []tuning.Settings) {
		mu.Lock()
		defer mu.Unlock()
		if deadline.IsZero() || time.Now().Before(deadline) {
			// Waves take about as long whatever their size, so they are made even.
			waves := (share + parallel - 1) / parallel
			n := min((share+waves-1)/waves, len(queue))
			wave, queue = queue[:n], queue[n:]
		}
		for _, trial := range wave {
			candidates = append(candidates, trial.Settings)
		}
		return wave, candidates
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, on := range t.devices {
		group.Go(func() (err error) {
			for wave, candidates := take(on.parallel); len(wave) > 0 && err == nil; wave, candidates = take(on.parallel) {
				err = t.withProcesses(ctx, on, candidates, func(processes []candidateProcess) error {
					for i, p := range processes {
						microseconds, err := t.measure(ctx, p, j.workload, timedRounds)
						mu.Lock()
						err = t.record(j, wave[i], microseconds, err)
						mu.Unlock()
						if err != nil {
							return err
						}
					}
					return nil
				})
			}
			return err
		})
	}
	return group.Wait()
}

// record saves a trial's time or its fault. Any other error is returned.
func (t *tuner) record(j *journal, trial *trial, microseconds float64, err error) error {
	if f, ok := errors.AsType[*fault](err); ok {
		trial.Failure, trial.Reason = f.kind, f.reason
	} else if err != nil {
		return err
	}
	trial.Microseconds = rounded(microseconds)
	if err := j.save(trial); err != nil {
		return err
	}
	size := len(j.history[len(j.history)-1])
	progress := Progress{Workload: j.workload, Generation: j.generations(), Done: size - len(j.unfinished()), Size: size}
	if best := j.best(1); len(best) > 0 {
		progress.BestMicroseconds = best[0].Microseconds
	}
	t.report(progress)
	return nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func rounded(microseconds float64) float64 { return math.Ceil(microseconds*100) / 100 }
