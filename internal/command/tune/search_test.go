package tune

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// A landscape is made-up times whose optimum, 100, is known. Each gene costs more
// the further it is from its best value, neighbouring genes interact, every point
// has a roughness of its own, and a tenth of them fail.
type landscape struct {
	space
	optimum tuning.Settings
	weights []float64
}

func newLandscape(s space, r *rand.Rand) landscape {
	l := landscape{space: s, optimum: s.random(r)}
	for !s.fits(l.optimum) {
		l.optimum = s.random(r)
	}
	for range s.genes {
		l.weights = append(l.weights, 2+10*r.Float64())
	}
	return l
}

func (l landscape) measure(t *trial) {
	var cost, before float64
	var point uint64
	for i, gene := range l.genes {
		off := float64(slices.Index(gene.Values, t.Settings[gene.Name]) - slices.Index(gene.Values, l.optimum[gene.Name]))
		cost += l.weights[i]*math.Abs(off) + 2*math.Abs(off-before)
		before, point = off, 31*point+uint64(t.Settings[gene.Name])
	}
	roughness := rand.New(rand.NewPCG(point, 0)).Float64()
	if cost > 0 && roughness > 0.9 {
		t.Failure = Crash
		return
	}
	t.Microseconds = 100 + cost*(1+roughness/4)
}

func (l landscape) search(g Genetics, generations int) (h history) {
	for range generations {
		generation := g.next(l.space, h, []tuning.Settings{l.project(nil)})
		for _, t := range generation {
			l.measure(t)
		}
		h = append(h, generation)
	}
	return h
}

func TestSearchBeatsRandomAtEqualCost(t *testing.T) {
	const seeds, generations = 30, 8
	s := newSpace(tuning.Key{Path: tuning.Tensor, Fused: true}, tuning.Prefill)
	var won int
	var bred, drawn []float64
	for seed := range uint64(seeds) {
		r, g := rand.New(rand.NewPCG(seed, 7)), DefaultGenetics()
		l := newLandscape(s, r)
		g.Seed = seed
		h := l.search(g, generations)

		// Random search is spared repeats and unfit candidates too.
		random := Genetics{Population: 1, New: len(h.all()) - 1, Seed: seed}
		bred, drawn = append(bred, h.best(1)[0].Microseconds), append(drawn, l.search(random, 1).best(1)[0].Microseconds)
		if bred[seed] < drawn[seed] {
			won++
		}
	}
	t.Logf("the search wins %d of %d; median best %.1f, against %.1f at random; the optimum is 100", won, seeds, median(bred), median(drawn))
	if won < seeds*9/10 {
		t.Errorf("the search wins only %d of %d", won, seeds)
	}
}

func formatted(h history) (all []string) {
	for _, t := range h.all() {
		all = append(all, FormatSettings(t.Settings))
	}
	return all
}

func TestGenerations(t *testing.T) {
	for _, key := range []tuning.Key{{Path: tuning.Portable}, {Path: tuning.Tensor}, {Path: tuning.Tensor, Fused: true}} {
		for _, workload := range Workloads() {
			l, g := newLandscape(newSpace(key, workload), rand.New(rand.NewPCG(1, 1))), DefaultGenetics()
			h := l.search(g, 4)
			all := formatted(h)
			if all[0] != FormatSettings(l.project(nil)) {
				t.Errorf("%v %s starts at %s", key.Path, workload, all[0])
			}
			if distinct := slices.Compact(slices.Sorted(slices.Values(all))); len(distinct) != len(all) {
				t.Errorf("%v %s measures %d candidates in %d trials", key.Path, workload, len(distinct), len(all))
			}
			if slices.ContainsFunc(h.all(), func(t *trial) bool { return !l.fits(t.Settings) }) {
				t.Errorf("%v %s breaks a constraint", key.Path, workload)
			}
			if workload != tuning.Prefill {
				continue // too small for what follows
			}
			if len(all) != 4*(g.Population+g.New) || !slices.Equal(all, formatted(l.search(g, 4))) {
				t.Errorf("%v: %d candidates, or other ones from the same seed", key.Path, len(all))
			}
			if g.Seed++; slices.Equal(all, formatted(l.search(g, 4))) {
				t.Errorf("%v: the seed changes nothing", key.Path)
			}
		}
	}
}

func TestASmallSpaceIsUsedUp(t *testing.T) {
	l := newLandscape(newSpace(tuning.Key{Path: tuning.Serial}, tuning.Prefill), rand.New(rand.NewPCG(1, 1)))
	if h := l.search(DefaultGenetics(), 2); len(h[0]) != len(l.genes[0].Values) || len(h[1]) != 0 {
		t.Errorf("generations of %d and %d", len(h[0]), len(h[1]))
	}
}

func TestBeatsIgnoresNoise(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	won := func(speed float64) (n int) {
		for range 1000 {
			var a, b []float64
			for range ownPairs {
				a, b = append(a, speed*(100+10*r.Float64())), append(b, 100+10*r.Float64())
			}
			if beats(a, b, leastGain) {
				n++
			}
		}
		return n
	}
	if equal, faster := won(1), won(0.95); equal > 25 || faster < 950 {
		t.Errorf("of 1000 comparisons with 10%% of noise, an equal wins %d, and one 5%% faster %d", equal, faster)
	}
}
