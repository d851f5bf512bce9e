package conformance

import (
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// decodeCases feed sampled tokens back.
func decodeCases() []testCase {
	return []testCase{
		{"decode_through_host", decodeThroughHost},
		{"decode_last_pick", func(r *rig) { r.generate(20, 1, r.prompt(1, backend.Sampler{})) }},
		{"decode_in_flight", decodeInFlight},
		{"decode_batches", func(r *rig) { decodeBatches(r, greedy, 2, 3, 4, 8, 9, 16, 17, 32, 33, 64, r.config.Slots) }},
		{"decode_to_end_of_context", endOfContext},
		{"forks", forks},
		{"mixed_cycles", mixedCycles},
	}
}

func greedy(int) backend.Sampler { return backend.Sampler{} }

// prompts starts n sequences with prompts of up to longest tokens.
func (r *rig) prompts(n, longest int, sampler func(i int) backend.Sampler) []*sequence {
	all, c := make([]*sequence, n), new(backend.Cycle)
	for i := range all {
		length := 1 + r.rng.IntN(longest)
		if c.Rows()+length > r.limits.Rows {
			r.run(c)
			c = new(backend.Cycle)
		}
		all[i] = r.sequence()
		r.start(c, all[i], length, sampler(i))
	}
	r.run(c)
	return all
}

func decodeThroughHost(r *rig) {
	s := r.prompt(8, backend.Sampler{})
	for range 12 {
		r.run(r.decode(new(backend.Cycle), throughHost, s))
	}
}

// decodeInFlight queues decode cycles behind a prompt that has not run yet. The
// deepest queue is more than any back end asks for.
func decodeInFlight(r *rig) {
	for _, depth := range []int{2, 8, 40} {
		s, c := r.sequence(), new(backend.Cycle)
		r.start(c, s, 13, backend.Sampler{Temperature: 1, Seed: 3})
		r.submit(c)
		r.generate(depth+6, depth, s)
	}
}

// decodeBatches decodes batches on both sides of every likely tile size, drawn
// from sequences of different lengths. The Large tier takes only the given sizes.
func decodeBatches(r *rig, sampler func(int) backend.Sampler, large ...int) {
	sizes := []int{2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 40, r.config.Slots}
	if r.tier == Large {
		sizes = large
	}
	all := r.prompts(slices.Max(sizes), 35, sampler)
	for i, n := range sizes {
		r.rng.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		if r.tier != Large || i%2 == 0 {
			r.submit(r.decode(new(backend.Cycle), throughHost, all[:n]...))
		}
		r.submit(r.decode(new(backend.Cycle), onDevice, all[:n]...))
	}
}

// endOfContext decodes at lengths all through the context, alone and beside
// others, and picks on its last row.
func endOfContext(r *rig) {
	context := r.model.Context
	long := r.sequence()
	r.prefill(long, context-8)
	r.scoreAll(long, 2)

	var all []*sequence
	for _, length := range []int{63, 127, 255, 511, 890, context - 6} {
		if length <= context-6 {
			c := new(backend.Cycle)
			s := r.fork(c, long, r.sequence(), length-1)
			r.start(c, s, 1, backend.Sampler{})
			r.submit(c)
			r.generate(3, 2, s)
			all = append(all, s)
		}
	}
	r.generate(3, 2, append(all, r.prompt(1, backend.Sampler{}))...)

	c := new(backend.Cycle)
	r.start(c, long, 6, backend.Sampler{Temperature: 1, Repetition: 1.1})
	r.run(c)
}

// forks samples several times from one row, and lets each sample go on in its
// own copy of the last page.
func forks(r *rig) {
	for _, length := range []int{21, 16} {
		parent, c := r.sequence(), new(backend.Cycle)
		r.start(c, parent, length, backend.Sampler{Temperature: 1.5, Seed: 10, Frequency: 0.7})
		all := []*sequence{parent}
		for i := range 3 {
			all = append(all, r.alsoSample(c, backend.Sampler{Temperature: 1.5, Seed: uint64(11 + i), Frequency: 0.7}))
		}
		r.submit(c)

		c = new(backend.Cycle)
		for _, child := range all[1:] {
			r.fork(c, parent, child, length)
		}
		r.submit(r.decode(c, onDevice, all...))
		r.generate(3, 3, all...)
	}
}

// alsoSample gives c's last started prompt one more sample, in a new slot.
func (r *rig) alsoSample(c *backend.Cycle, sampler backend.Sampler) *sequence {
	s := r.sequence()
	c.Starts = append(c.Starts, backend.Start{Slot: s.slot, Sampler: &sampler, Prompt: c.Starts[len(c.Starts)-1].Prompt})
	c.Picks = append(c.Picks, backend.Pick{Want: backend.WantSample, Row: c.Rows() - 1, Slot: s.slot})
	return s
}

// mixedCycles is a busy server: decoding rows share cycles with chunks of
// prompts, and slots and pages pass to new sequences with cycles in flight.
func mixedCycles(r *rig) {
	samplers := everySampler(r)
	running, scored := r.prompts(3, 10, greedy), r.sequence()
	for step := range 18 {
		c := new(backend.Cycle)
		if step%3 == 0 {
			r.score(c, scored, 1+r.rng.IntN(11))
			c.Picks = append(c.Picks, backend.Pick{Want: backend.WantHidden})
		}
		r.decode(c, onDevice, running...)
		if step%2 == 0 {
			s := r.sequence()
			r.start(c, s, 1+r.rng.IntN(18), samplers[r.rng.IntN(len(samplers))].Sampler)
			running = append(running, s)
		}
		r.submit(c)
		if step%4 == 1 {
			i := r.rng.IntN(len(running))
			r.release(running[i])
			running = slices.Delete(running, i, i+1)
		}
		if len(r.inFlight) == 3 {
			r.wait()
		}
	}
}

// tinyCases reach every kernel with as few rows as they can.
func tinyCases() []testCase {
	return []testCase{
		{"prompt", func(r *rig) {
			c := new(backend.Cycle)
			r.start(c, r.sequence(), min(18, r.limits.Rows), backend.Sampler{})
			c.Picks = append(c.Picks,
				backend.Pick{Want: backend.WantHidden, Row: 1},
				backend.Pick{Want: backend.WantScore, Row: 2, Target: 5, Top: r.model.Vocab})
			r.run(c)
		}},
		{"decode", func(r *rig) { r.generate(2, 2, r.prompt(1, backend.Sampler{})) }},
		{"forks", func(r *rig) {
			samplers := everySampler(r)
			parent, c := r.sequence(), new(backend.Cycle)
			r.start(c, parent, 2, samplers[len(samplers)-1].Sampler)
			children := []*sequence{
				r.alsoSample(c, backend.Sampler{Temperature: 1, Seed: 1}),
				r.alsoSample(c, backend.Sampler{Temperature: 1, TopP: 0.8, Seed: 2}),
			}
			r.submit(c)
			c = new(backend.Cycle)
			r.decode(c, onDevice, parent, r.fork(c, parent, children[0], 2), r.fork(c, parent, children[1], 2))
			c.Picks[1].Top = 3
			r.submit(c)
		}},
	}
}
