package recorder

import (
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/profile"
)

// An amount is what some spans add up to.
type amount struct {
	cost
	spans, launches         int64
	time                    time.Duration
	submitDelay, startDelay time.Duration
}

func (a *amount) add(b *amount) {
	a.bytes, a.flops = a.bytes+b.bytes, a.flops+b.flops
	a.spans, a.launches = a.spans+b.spans, a.launches+b.launches
	a.time += b.time
	a.submitDelay, a.startDelay = a.submitDelay+b.submitDelay, a.startDelay+b.startDelay
}

// A series follows one thing from cycle to cycle.
type series struct {
	current amount // in the cycle that is being added
	total   amount
	times   histogram
}

// close ends the current cycle, which counts if it had a span of this series.
func (s *series) close() {
	if s.current.spans > 0 {
		s.total.add(&s.current)
		s.times.add(s.current.time)
		s.current = amount{}
	}
}

const coilPhases = backend.Down - backend.QKV + 1

type coilSeries struct {
	whole  series
	phases [coilPhases]series
}

// A tally holds the statistics of one kind of cycle.
type tally struct {
	config     Config
	model      costModel
	rows       float64
	wall, gaps series
	phases     [phaseCount]series
	coils      []coilSeries
	stageBusy  []time.Duration
}

func newTally(config Config) tally {
	return tally{
		config:    config,
		model:     newCostModel(&config),
		coils:     make([]coilSeries, config.Model.Blocks),
		stageBusy: make([]time.Duration, len(config.Stages)),
	}
}

// add counts a cycle that took so much wall time. free is when the device became
// available for it. kinds are the spans as the back end gave them.
func (t *tally) add(c *profile.Cycle, kinds []backend.Span, l load, wall, free time.Duration) {
	costs := t.model.costs(l)
	for i := range c.Spans {
		s, phase := &c.Spans[i], kinds[i].Phase
		a := amount{spans: 1, time: s.End - s.Start}
		if s.Launch {
			a.launches, a.submitDelay, a.startDelay = 1, s.Submitted-s.Queued, s.Start-s.Submitted
		}
		own := &t.phases[phase].current
		if phase.InCoil() {
			own = &t.coils[s.Block].phases[phase-backend.QKV].current
		}
		if own.spans == 0 { // a phase of several launches costs no more for that
			a.cost = costs[phase]
			if phase == backend.Attention && t.model.window.Of(s.Block) > 0 {
				a.cost = t.model.attention(l.rows, l.windowed)
			}
		}
		own.add(&a)
		if phase.InCoil() {
			t.coils[s.Block].whole.current.add(&a)
			t.phases[phase].current.add(&a)
		}
		t.wall.current.add(&a)
		t.stageBusy[s.Stage] += a.time
		t.gaps.current.time += max(s.Start-free, 0)
		free = s.End
	}

	t.rows += l.rows
	t.wall.current.spans, t.wall.current.time, t.gaps.current.spans = 1, wall, 1
	t.wall.close()
	t.gaps.close()
	for i := range t.phases {
		t.phases[i].close()
	}
	for i := range t.coils {
		t.coils[i].whole.close()
		for j := range t.coils[i].phases {
			t.coils[i].phases[j].close()
		}
	}
}

func (t *tally) summary() profile.Summary {
	cycles := t.wall.times.count
	if cycles == 0 {
		return profile.Summary{}
	}
	s := profile.Summary{
		Wall: t.stat("", &t.wall), Gaps: t.stat(profile.Gap, &t.gaps), Rows: t.rows / float64(cycles),
		Phases: t.stats(0, t.phases[:]), Bound: t.bound(),
	}
	for block := range t.coils {
		if coil := &t.coils[block]; coil.whole.times.count > 0 {
			s.Coils = append(s.Coils, profile.Coil{
				Block: block, Total: t.stat("", &coil.whole), Phases: t.stats(backend.QKV, coil.phases[:]),
			})
		}
	}
	for _, busy := range t.stageBusy {
		s.StageBusy = append(s.StageBusy, t.share(busy))
	}
	return s
}

// stats sums up those of the phases from first on that ran.
func (t *tally) stats(first backend.Phase, phases []series) []profile.Stat {
	var stats []profile.Stat
	for i := range phases {
		if phases[i].times.count > 0 {
			stats = append(stats, t.stat(profile.Phase((first+backend.Phase(i)).String()), &phases[i]))
		}
	}
	return stats
}

func (t *tally) stat(phase profile.Phase, s *series) profile.Stat {
	count, launches := s.times.count, time.Duration(max(s.total.launches, 1))
	return profile.Stat{
		Phase: phase, Count: count, Share: t.share(s.total.time),
		Mean: s.total.time / time.Duration(count), Median: s.times.quantile(0.5), P99: s.times.quantile(0.99),
		Bytes: s.total.bytes / float64(count), FLOPs: s.total.flops / float64(count),
		Launches:    float64(s.total.launches) / float64(count),
		SubmitDelay: s.total.submitDelay / launches, StartDelay: s.total.startDelay / launches,
	}
}

func (t *tally) share(d time.Duration) float64 {
	return float64(d) / float64(max(t.wall.total.time, 1))
}
