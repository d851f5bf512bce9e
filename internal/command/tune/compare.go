package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"

	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// A search's times are single measurements, so its fastest candidate is often only
// its luckiest. A winner is therefore confirmed by a paired comparison with a
// baseline, the defaults: the two are timed alternately, and judged by a sign test.

const (
	// finalists is how many of the fastest candidates may be compared with the baseline.
	finalists = 3
	// The number of pairs on the workload being tuned, and on each other one.
	ownPairs, otherPairs = 30, 10
	// leastGain is what a winner must gain, since two processes with the same
	// settings can differ steadily by a little.
	leastGain = 0.01
	// mostLoss is what a winner may cost each of the other workloads.
	mostLoss = 0.02
)

// pairedTimes holds the two times of each pair.
type pairedTimes struct{ baseline, candidate []float64 }

// winsNeeded is the sign test's critical value at about 1%, one-sided: 9 of 10
// pairs, or 22 of 30.
func winsNeeded(pairs int) int {
	return int(math.Ceil(float64(pairs)/2 + 1.2*math.Sqrt(float64(pairs))))
}

// beats reports whether the times a are lower than b, beyond the noise and by more
// than a margin.
func beats(a, b []float64, margin float64) bool {
	ratios := make([]float64, len(a))
	for i := range a {
		ratios[i] = a[i] / b[i]
	}
	return wins(a, b) >= winsNeeded(len(a)) && median(ratios) < 1-margin
}

func wins(a, b []float64) (count int) {
	for i := range a {
		if a[i] < b[i] {
			count++
		}
	}
	return count
}

// errBaseline marks a fault of the baseline, which must not count against the candidate.
var errBaseline = errors.New("the settings that the winner is compared with fail")

// timePairs times the baseline, sides[0], and the candidate alternately. Each goes
// first in every other pair, so that a drift in the device's speed favours neither.
// It stops early once neither can win enough pairs.
func (t *tuner) timePairs(ctx context.Context, sides []candidateProcess, workload tuning.Workload, pairs int) (paired pairedTimes, err error) {
	times := [2]*[]float64{&paired.baseline, &paired.candidate}
	for turn := range 2 * pairs {
		side := (turn + 1) / 2 % 2
		microseconds, err := t.measure(ctx, sides[side], workload, 1)
		if f, ok := errors.AsType[*fault](err); ok && side == 0 {
			return paired, fmt.Errorf("%w: %s", errBaseline, f.Error())
		} else if err != nil {
			return paired, err
		}
		*times[side] = append(*times[side], microseconds)
		if done := len(paired.baseline); done == len(paired.candidate) {
			if won := wins(paired.candidate, paired.baseline); max(won, done-won)+pairs-done < winsNeeded(pairs) {
				break
			}
		}
	}
	return paired, nil
}

// compare is the paired comparison. It returns the times on a workload, and if the
// candidate is not to be kept, why. Settings also act on workloads other than
// their own, so a candidate that is faster is checked and timed on those too.
func (t *tuner) compare(ctx context.Context, workload tuning.Workload, baseline, candidate tuning.Settings) (own pairedTimes, rejection string, err error) {
	err = t.withProcesses(ctx, t.devices[0], []tuning.Settings{baseline, candidate}, func(sides []candidateProcess) error {
		if own, err = t.timePairs(ctx, sides, workload, ownPairs); err != nil {
			return err
		}
		if !beats(own.candidate, own.baseline, leastGain) {
			rejection = "the gain is within the noise"
			return nil
		}
		for _, other := range Workloads() {
			if other == workload {
				continue
			}
			if paired, err := t.timePairs(ctx, sides, other, otherPairs); err != nil {
				return err
			} else if beats(paired.baseline, paired.candidate, mostLoss) {
				rejection = fmt.Sprintf("the gain makes %s slower", other)
				return nil
			}
		}
		return nil
	})
	return own, rejection, err
}

// confirm compares the fastest candidates with the default until one is kept.
// Both sides have the settings of base for the other workloads.
func (t *tuner) confirm(ctx context.Context, j *journal, base tuning.Settings, outcome *Outcome) error {
	defaults := newSpace(j.key, j.workload).project(nil)
	outcome.Settings, outcome.Rejection = defaults, "no candidate is faster than the default"
	tried := 0
	for _, finalist := range j.best(len(j.all())) {
		if maps.Equal(finalist.Settings, defaults) || tried == finalists {
			break
		}
		t.report(Progress{Workload: j.workload, Note: "timing " + FormatSettings(finalist.Settings) + " against the default"})
		paired, rejection, err := t.compare(ctx, j.workload, merged(base, defaults), merged(base, finalist.Settings))
		if err != nil {
			if err := t.record(j, finalist, 0, err); err != nil {
				return err
			}
			continue
		}
		tried++
		t.report(Progress{Workload: j.workload, Note: fmt.Sprintf("it won %d of %d pairs, %.1f µs against %.1f: %s",
			wins(paired.candidate, paired.baseline), len(paired.baseline), median(paired.candidate), median(paired.baseline), cmp.Or(rejection, "kept"))})
		outcome.DefaultMicroseconds, outcome.Rejection = rounded(median(paired.baseline)), rejection
		if rejection == "" {
			outcome.Settings, outcome.BestMicroseconds = finalist.Settings, rounded(median(paired.candidate))
			return nil
		}
	}
	var err error
	if tried == 0 {
		outcome.DefaultMicroseconds, err = t.timeDefault(ctx, j, defaults)
	}
	outcome.BestMicroseconds = outcome.DefaultMicroseconds
	return err
}

// timeDefault is for a search that ended with no comparison. One that was told to
// start elsewhere may never have timed the default.
func (t *tuner) timeDefault(ctx context.Context, j *journal, defaults tuning.Settings) (microseconds float64, err error) {
	if trial := j.find(defaults); trial != nil && trial.succeeded() {
		return trial.Microseconds, nil
	}
	err = t.withProcesses(ctx, t.devices[0], []tuning.Settings{defaults}, func(processes []candidateProcess) error {
		microseconds, err = t.measure(ctx, processes[0], j.workload, timedRounds)
		return err
	})
	return rounded(microseconds), err
}
