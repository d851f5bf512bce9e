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

// An entrant is a child that is ready to be timed, or the reason why it is not.
type entrant struct {
	*child
	err error
}

// withEntrants locks a device, builds and loads candidates side by side, and once
// all are ready hands them to use. Building takes seconds and timing far less, so
// this is where a many-core host gains; and since no process starts, loads or
// exits during use, nothing disturbs the times.
func (t *tuner) withEntrants(ctx context.Context, on station, candidates []tuning.Settings, use func([]entrant) error) error {
	unlock, err := on.lock(ctx, func() { t.report(Progress{Note: "waiting for another tuner to leave " + on.id}) })
	if err != nil {
		return err
	}
	defer unlock()
	entrants := make([]entrant, len(candidates))
	each := func(do func(i int, e *entrant)) {
		var all sync.WaitGroup
		for i := range entrants {
			all.Go(func() { do(i, &entrants[i]) })
		}
		all.Wait()
	}
	defer each(func(_ int, e *entrant) { e.stop() })
	each(func(i int, e *entrant) {
		s := t.setup
		s.Device, s.Settings = on.id, candidates[i]
		e.child, e.err = startChild(ctx, t.Command, t.Timeout, s)
	})
	return use(entrants)
}

// measure returns an entrant's median time, if its answers are right.
func (t *tuner) measure(ctx context.Context, e entrant, workload tuning.Workload, rounds int) (float64, error) {
	if e.err != nil {
		return 0, e.err
	}
	r, err := e.ask(ctx, order{workload, rounds}, Crash)
	if err != nil {
		e.stop() // a kernel that hangs would slow all who follow
		return 0, err
	}
	if deviation := t.reference.deviation(r.Answers); !(deviation <= t.tolerance) {
		return 0, faultf(WrongResult, "a log-probability of %s is off by %.3g, and %.3g is allowed", workload, deviation, t.tolerance)
	}
	return median(r.Microseconds), nil
}

// calibrate runs the defaults, which builds the kernels that candidates share, and
// learns how far rounding alone takes this device from the reference.
func (t *tuner) calibrate(ctx context.Context) error {
	const mostRounding, margin, floor = 0.5, 3, 0.002
	return t.withEntrants(ctx, t.stations[0], []tuning.Settings{nil}, func(entrants []entrant) error {
		worst, err := 0.0, entrants[0].err
		for _, workload := range Workloads() {
			if err == nil {
				var r reply
				r, err = entrants[0].ask(ctx, order{Workload: workload}, Crash)
				worst = max(worst, t.reference.deviation(r.Answers))
			}
		}
		if err == nil && !(worst <= mostRounding) {
			err = faultf(WrongResult, "a log-probability is %.3g from that of the device cpu", worst)
		}
		if err != nil {
			return fmt.Errorf("%s cannot be tuned, because the default settings fail: %w", t.stations[0].id, err)
		}
		t.tolerance = margin*worst + floor
		return nil
	})
}

// evaluate measures a journal's unfinished trials in waves, on all stations, and
// saves each result as it comes. No wave starts after a deadline that is not zero.
func (t *tuner) evaluate(ctx context.Context, j *journal, deadline time.Time) error {
	var mu sync.Mutex // guards queue and the journal
	queue := j.unfinished()
	share := (len(queue) + len(t.stations) - 1) / len(t.stations)
	take := func(width int) (wave []*trial, candidates []tuning.Settings) {
		mu.Lock()
		defer mu.Unlock()
		if deadline.IsZero() || time.Now().Before(deadline) {
			// Waves take about as long whatever their size, so they are made even.
			waves := (share + width - 1) / width
			n := min((share+waves-1)/waves, len(queue))
			wave, queue = queue[:n], queue[n:]
		}
		for _, trial := range wave {
			candidates = append(candidates, trial.Settings)
		}
		return wave, candidates
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, on := range t.stations {
		group.Go(func() (err error) {
			for wave, candidates := take(on.width); len(wave) > 0 && err == nil; wave, candidates = take(on.width) {
				err = t.withEntrants(ctx, on, candidates, func(entrants []entrant) error {
					for i, e := range entrants {
						microseconds, err := t.measure(ctx, e, j.workload, timedRounds)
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
	progress := Progress{Workload: j.workload, Generation: len(j.history), Done: size - len(j.unfinished()), Size: size}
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
