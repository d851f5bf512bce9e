package tune

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// Genetics holds the parameters of the genetic algorithm.
type Genetics struct {
	Parents       int     // the best so far, from which a generation is bred
	Population    int     // bred in each generation
	New           int     // random candidates beside those
	Mutation      float64 // the chance that a gene mutates
	MutationDecay float64 // multiplies that chance at each generation
	Seed          uint64
}

// DefaultGenetics returns the settings that the command starts from.
func DefaultGenetics() Genetics {
	return Genetics{Parents: 10, Population: 32, New: 4, Mutation: 0.1, MutationDecay: 0.98, Seed: 1}
}

// A Failure is the way in which a candidate failed.
type Failure string

// The failures.
const (
	BuildError  Failure = "build error"
	WrongResult Failure = "wrong result"
	Crash       Failure = "crash"
	Hang        Failure = "hang"
)

// A trial is a candidate and what became of it.
type trial struct {
	Settings     tuning.Settings `yaml:"settings,flow"`
	Microseconds float64         `yaml:"us,omitempty"`
	Failure      Failure         `yaml:"failure,omitempty"`
	Reason       string          `yaml:"reason,omitempty"`
}

func (t *trial) succeeded() bool { return t.Failure == "" && t.Microseconds > 0 }
func (t *trial) pending() bool   { return t.Failure == "" && !t.succeeded() }

// A history is the trials of each generation so far.
type history [][]*trial

func (h history) all() []*trial { return slices.Concat(h...) }

// unfinished returns the trials that have no result. Only the last generation has any.
func (h history) unfinished() []*trial {
	if len(h) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(h[len(h)-1]), func(t *trial) bool { return !t.pending() })
}

// ranked returns the finished trials, fastest first and failures last.
func (h history) ranked() []*trial {
	trials := slices.DeleteFunc(h.all(), (*trial).pending)
	cost := func(t *trial) float64 {
		if t.succeeded() {
			return t.Microseconds
		}
		return math.Inf(1)
	}
	slices.SortStableFunc(trials, func(a, b *trial) int { return cmp.Compare(cost(a), cost(b)) })
	return trials
}

// best returns up to n trials that succeeded, fastest first.
func (h history) best(n int) []*trial {
	trials := slices.DeleteFunc(h.ranked(), func(t *trial) bool { return !t.succeeded() })
	return trials[:min(n, len(trials))]
}

// next returns the candidates of the generation after h, or none if the space is
// used up. It depends on nothing else, so a resumed search goes on as it would
// have. The first generation is the starting points and their offspring.
func (g Genetics) next(s space, h history, starts []tuning.Settings) []*trial {
	// The first generation has no variety to draw on, so it mutates more.
	const firstMutation = 0.3
	// Enough to find the last unmeasured candidate of a small space.
	const attempts = 2000

	r := rand.New(rand.NewPCG(g.Seed, uint64(len(h))))
	seen := make(map[string]bool)
	for _, t := range h.all() {
		seen[FormatSettings(t.Settings)] = true
	}
	var generation []*trial
	add := func(candidate tuning.Settings) bool {
		name := FormatSettings(candidate)
		if seen[name] || !s.fits(candidate) {
			return false
		}
		seen[name], generation = true, append(generation, &trial{Settings: candidate})
		return true
	}
	// fill stops short where nothing new can be drawn.
	fill := func(size int, draw func(attempt int) tuning.Settings) {
		for attempt := 0; len(generation) < size && attempt < attempts; attempt++ {
			if add(draw(attempt)) {
				attempt = -1
			}
		}
	}

	parents, mutation := starts, max(g.Mutation, firstMutation)
	if len(h) == 0 {
		for _, start := range starts {
			add(start)
		}
	} else if best := h.best(g.Parents); len(best) > 0 {
		parents, mutation = nil, g.Mutation*math.Pow(g.MutationDecay, float64(len(h)-1))
		for _, t := range best {
			parents = append(parents, t.Settings)
		}
	}
	// Once the parents' likely children have all been measured, look further out.
	fill(g.Population, func(attempt int) tuning.Settings { return s.breed(r, parents, mutation+float64(attempt/20)/50) })
	fill(len(generation)+g.New, func(int) tuning.Settings { return s.random(r) })
	return generation
}
