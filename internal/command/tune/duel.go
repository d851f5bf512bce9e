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

const (
	// finalists is how many of the fastest candidates may challenge the default.
	// The first of a search is often only the luckiest.
	finalists = 3
	// The pairs of a duel on the challenger's own workload, and on each other one.
	ownPairs, otherPairs = 30, 10
	// leastGain is what a winner must gain, since two processes with the same
	// settings can differ steadily by a little.
	leastGain = 0.01
	// mostLoss is what a winner may cost each of the other workloads.
	mostLoss = 0.02
)

// A bout is the times of the two sides in each pair of a duel.
type bout struct{ defender, challenger []float64 }

// winsNeeded is the count of pairs that chance reaches about once in a hundred
// duels: 9 of 10, or 22 of 30.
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

// errDefender marks a fault that is not the challenger's.
var errDefender = errors.New("the settings that the winner is compared with fail")

// fight times two entrants in turn. Each goes first in every other pair, so that a
// drift in the device's speed favours neither. It ends once neither can win enough.
func (t *tuner) fight(ctx context.Context, sides []entrant, workload tuning.Workload, pairs int) (b bout, err error) {
	times := [2]*[]float64{&b.defender, &b.challenger}
	for turn := range 2 * pairs {
		side := (turn + 1) / 2 % 2
		microseconds, err := t.measure(ctx, sides[side], workload, 1)
		if f, ok := errors.AsType[*fault](err); ok && side == 0 {
			return b, fmt.Errorf("%w: %s", errDefender, f.Error())
		} else if err != nil {
			return b, err
		}
		*times[side] = append(*times[side], microseconds)
		if done := len(b.defender); done == len(b.challenger) {
			if won := wins(b.challenger, b.defender); max(won, done-won)+pairs-done < winsNeeded(pairs) {
				break
			}
		}
	}
	return b, nil
}

// duel returns the times of a workload under two settings, and if the challenger
// does not deserve to be kept, why. Settings also act on workloads other than
// their own, so a challenger that is faster is checked and timed on those too.
func (t *tuner) duel(ctx context.Context, workload tuning.Workload, defender, challenger tuning.Settings) (own bout, objection string, err error) {
	err = t.withEntrants(ctx, t.stations[0], []tuning.Settings{defender, challenger}, func(sides []entrant) error {
		if own, err = t.fight(ctx, sides, workload, ownPairs); err != nil {
			return err
		}
		if !beats(own.challenger, own.defender, leastGain) {
			objection = "the gain is within the noise"
			return nil
		}
		for _, other := range Workloads() {
			if other == workload {
				continue
			}
			if b, err := t.fight(ctx, sides, other, otherPairs); err != nil {
				return err
			} else if beats(b.defender, b.challenger, mostLoss) {
				objection = fmt.Sprintf("the gain makes %s slower", other)
				return nil
			}
		}
		return nil
	})
	return own, objection, err
}

// confirm lets the fastest candidates challenge the default until one is kept.
// Both sides have the settings of base for the other workloads.
func (t *tuner) confirm(ctx context.Context, j *journal, base tuning.Settings, outcome *Outcome) error {
	defaults := newSpace(j.key, j.workload).project(nil)
	outcome.Settings, outcome.Objection = defaults, "no candidate is faster than the default"
	tried := 0
	for _, finalist := range j.best(len(j.all())) {
		if maps.Equal(finalist.Settings, defaults) || tried == finalists {
			break
		}
		t.report(Progress{Workload: j.workload, Note: "timing " + Spell(finalist.Settings) + " against the default"})
		b, objection, err := t.duel(ctx, j.workload, merged(base, defaults), merged(base, finalist.Settings))
		if err != nil {
			if err := t.record(j, finalist, 0, err); err != nil {
				return err
			}
			continue
		}
		tried++
		t.report(Progress{Workload: j.workload, Note: fmt.Sprintf("it won %d of %d pairs, %.1f µs against %.1f: %s",
			wins(b.challenger, b.defender), len(b.defender), median(b.challenger), median(b.defender), cmp.Or(objection, "kept"))})
		outcome.DefaultMicroseconds, outcome.Objection = rounded(median(b.defender)), objection
		if objection == "" {
			outcome.Settings, outcome.BestMicroseconds = finalist.Settings, rounded(median(b.challenger))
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

// timeDefault is for a search that ended with no duel. One that was told to start
// elsewhere may never have met the default.
func (t *tuner) timeDefault(ctx context.Context, j *journal, defaults tuning.Settings) (microseconds float64, err error) {
	if trial := j.find(defaults); trial != nil && trial.succeeded() {
		return trial.Microseconds, nil
	}
	err = t.withEntrants(ctx, t.stations[0], []tuning.Settings{defaults}, func(entrants []entrant) error {
		microseconds, err = t.measure(ctx, entrants[0], j.workload, timedRounds)
		return err
	})
	return rounded(microseconds), err
}
