package conformance

import (
	"math"
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// forwardCases feed known tokens.
func forwardCases() []testCase {
	return []testCase{
		{"first_row", firstRow},
		{"hidden_states", func(r *rig) { hiddenStates(r, 35) }},
		{"score_prompt", func(r *rig) { r.scoreAll(r.sequence(), min(r.model.Context, 150)) }},
		{"score_token_by_token", func(r *rig) { scoreChunks(r, slices.Repeat([]int{1}, 35)...) }},
		{"score_chunks", func(r *rig) { scoreChunks(r, 2, 3, 11, 16, 1, 17, 5, 8, 33, 64, 65) }},
		{"chunks_in_flight", chunksInFlight},
		{"several_prompts", severalPrompts},
		{"fullest_cycle", fullestCycle},
		{"short_texts", shortTexts},
		{"picks_in_any_order", picksInAnyOrder},
		{"top", topN},
		{"shared_prefix", sharedPrefix},
	}
}

// firstRow needs no attention and no earlier page. If the hidden state is right
// and the list is not, the fault is in logit or select.
func firstRow(r *rig) {
	for _, pick := range []backend.Pick{{Want: backend.WantHidden}, {Want: backend.WantScore, Target: 3}, {Want: backend.WantScore, Top: r.model.Vocab}} {
		s, c := r.sequence(), &backend.Cycle{Picks: []backend.Pick{pick}}
		r.feed(c, s, 1)
		r.run(c)
		r.release(s)
	}
}

func hiddenStates(r *rig, rows int) {
	c := new(backend.Cycle)
	r.feed(c, r.sequence(), rows)
	for row := range rows {
		c.Picks = append(c.Picks, backend.Pick{Want: backend.WantHidden, Row: row})
	}
	r.run(c)
}

// scoreChunks scores one text in chunks of the given sizes, as far as they fit.
func scoreChunks(r *rig, sizes ...int) {
	s := r.sequence()
	for _, n := range sizes {
		r.scoreAll(s, min(n, r.model.Context-s.position))
	}
}

func chunksInFlight(r *rig) {
	a, b := r.sequence(), r.sequence()
	for i, n := range []int{7, 1, 20, 4, 1, 13, 9, 2, 1, 1, 6} {
		c := new(backend.Cycle)
		r.score(c, a, n)
		if i%2 == 0 {
			r.score(c, b, 3)
		}
		r.submit(c)
		if i%4 == 1 {
			r.call("Flush", r.backend.Flush())
		}
	}
}

func severalPrompts(r *rig) {
	all := []*sequence{r.sequence(), r.sequence(), r.sequence(), r.sequence()}
	for _, sizes := range [][]int{{1, 17, 3, 16}, {15, 1, 14, 2}, {1, 1, 1, 1}, {9, 14, 2, 13}} {
		c := new(backend.Cycle)
		for i, s := range all {
			r.score(c, s, sizes[i])
		}
		r.run(c)
		slices.Reverse(all)
	}
}

// fullestCycle takes all the rows that the limits offer, if the slots and pages
// can supply them, and picks on each.
func fullestCycle(r *rig) {
	length := min(r.model.Context, 70)
	rows := min(r.limits.Rows, r.config.Slots*length, r.limits.Pages/backend.PagesFor(length)*length)
	c := new(backend.Cycle)
	for ; rows > 0; rows -= length {
		if r.tier == Large {
			r.sequences %= 2 // two texts: each new row costs the reference a pass over the LM head
		}
		r.score(c, r.sequence(), min(rows, length))
	}
	r.run(c)
}

// shortTexts scores more texts in one cycle than there are slots, beside a
// sequence that decodes.
func shortTexts(r *rig) {
	c := r.decode(new(backend.Cycle), onDevice, r.prompt(3, backend.Sampler{}))
	for range min(3*r.config.Slots, r.limits.Pages/2-1) {
		if rows := min(1+r.rng.IntN(20), r.limits.Rows-c.Rows()); rows > 0 {
			r.score(c, r.sequenceIn(backend.NoSlot), rows)
		}
	}
	r.run(c)
}

func picksInAnyOrder(r *rig) {
	c := new(backend.Cycle)
	r.start(c, r.sequence(), 9, backend.Sampler{})
	r.start(c, r.sequence(), 4, backend.Sampler{Temperature: 1, Seed: 5})
	c.Picks[0].Top = 3
	for _, row := range []int{12, 0, 8, 8, 5, 9} {
		c.Picks = append(c.Picks,
			backend.Pick{Want: backend.WantScore, Row: row, Target: r.rng.Int32N(int32(r.model.Vocab)), Top: row % 3},
			backend.Pick{Want: backend.WantHidden, Row: row})
	}
	r.rng.Shuffle(len(c.Picks), func(i, j int) { c.Picks[i], c.Picks[j] = c.Picks[j], c.Picks[i] })
	r.run(c)
}

func topN(r *rig) {
	vocab := r.model.Vocab
	scored, sampled := r.sequence(), r.prompt(2, backend.Sampler{Temperature: 0.7, TopK: 3, Seed: 1})
	for _, n := range []int{1, 2, 5, 20, 33, 257, 950, vocab - 1, vocab} {
		if n > vocab {
			continue
		}
		c := new(backend.Cycle)
		r.score(c, scored, 1)
		c.Picks[0].Top = n
		r.run(c)

		c = r.decode(new(backend.Cycle), onDevice, sampled)
		c.Picks[0].Top = n
		r.run(c)
	}
	// Lists of many lengths, which together fill the limit or the vocabulary.
	c, left := new(backend.Cycle), r.limits.TopEntries
	r.score(c, scored, 6)
	for i, n := range []int{3, 0, 17, 1, vocab / 2, vocab} {
		c.Picks[i].Top = min(n, left)
		left -= c.Picks[i].Top
	}
	r.run(c)
}

// sharedPrefix lets sequences read the same pages, and part from them at a
// page's end and inside one. Then it checks that the first has not changed.
func sharedPrefix(r *rig) {
	parent := r.sequence()
	r.prefill(parent, 37)
	c := new(backend.Cycle)
	all := []*sequence{parent}
	for _, positions := range []int{32, 37, 17, 5} {
		all = append(all, r.fork(c, parent, r.sequence(), positions))
	}
	// The parent writes to a page in the cycle that copies it.
	for _, n := range []int{3, 1, 8} {
		for _, s := range all {
			r.score(c, s, n)
		}
		r.run(c)
		c = new(backend.Cycle)
	}
}

// rangeCases suit a back end that has only some of the blocks. The reference
// supplies its input and judges its output.
func rangeCases() []testCase {
	return []testCase{
		{"prompt_then_rows", func(r *rig) { scoreChunks(r, 3, 1) }},
		{"score_chunks", func(r *rig) { scoreChunks(r, 1, 4, 4, 4, 4, 1, 30) }},
		{"rows_in_flight", rowsInFlight},
		{"copies", rangeCopies},
		{"spans", spans},
	}
}

func rowsInFlight(r *rig) {
	all := []*sequence{r.sequence(), r.sequence(), r.sequence()}
	for step := range 20 {
		c := new(backend.Cycle)
		for _, s := range all[:1+step%3] {
			r.start(c, s, 1, backend.Sampler{Temperature: float32(step % 2), Seed: uint64(step)})
		}
		r.submit(c)
		if step%5 == 4 {
			r.drain()
		}
	}
}

func rangeCopies(r *rig) {
	parent, c := r.sequence(), new(backend.Cycle)
	r.prefill(parent, 21)
	r.score(c, r.fork(c, parent, r.sequence(), 19), 2)
	r.score(c, parent, 1)
	r.run(c)
}

// inputNotFinite fills a page with NaN, and then uses it again.
func inputNotFinite(r *rig) {
	s := r.sequence()
	for s.position < backend.PageSize {
		c := new(backend.Cycle)
		r.score(c, s, 3)
		r.start(c, r.sequence(), 1, backend.Sampler{Temperature: 1, TopK: 5, TopP: 0.5})
		r.freeSlots = append(r.freeSlots, c.Starts[0].Slot)
		c.Input = r.input(c)
		for row := range c.Rows() {
			c.Input[row*r.model.Width+row] = float32(math.NaN())
		}
		r.submit(c)
		for i, got := range r.collect().Results {
			if got.Finite() || got.Token < 0 || int(got.Token) >= r.model.Vocab {
				r.t.Fatalf("pick %d, on a row with a NaN, gave %+v; want a token in range and a LogProb of NaN", i, got)
			}
		}
	}
	r.release(s)
	scoreChunks(r, 1, 2, 1, 5)
}

func extremeCases() []testCase {
	return []testCase{
		{"outlier_in_first_row", firstRow},
		{"hidden_states", func(r *rig) { hiddenStates(r, 35) }},
		{"score_prompt", func(r *rig) { scoreChunks(r, offsetPosition) }},
		{"decode", func(r *rig) { r.generate(outlierPosition+16, 2, r.prompt(1, backend.Sampler{})) }},
		{"decode_batch", func(r *rig) { r.generate(outlierPosition+2, 2, r.prompts(9, 2, greedy)...) }},
		{"large_mean_in_prompt", func(r *rig) { hiddenStates(r, offsetPosition+2) }},
		{"large_mean_in_decode", func(r *rig) { r.generate(3, 2, r.prompt(offsetPosition-1, backend.Sampler{})) }},
	}
}

func notFiniteCases() []testCase {
	return []testCase{{"one_sequence_fails_alone", failsAlone}}
}

// failsAlone has a sequence turn to NaN in a batch, and its pages used again.
func failsAlone(r *rig) {
	for _, sampler := range []backend.Sampler{{}, {Temperature: 1}, {Temperature: 1, TopK: 40, TopP: 0.9, Repetition: 1.2}} {
		before, bad, after := r.prompt(3, sampler), r.sequence(), r.prompt(4, sampler)
		bad.text[zeroRowPosition] = zeroRowToken
		r.prefill(bad, zeroRowPosition)
		c := r.decode(new(backend.Cycle), onDevice, before)
		r.start(c, bad, 1, sampler)
		r.run(r.decode(c, onDevice, after))
		r.generate(3, 2, before, bad, after)
		r.generate(2, 2, bad)
		r.scoreAll(bad, backend.PageSize-bad.position)

		r.release(bad)
		next := r.sequence()
		r.scoreAll(next, 3)
		r.release(next)
		r.generate(3, 2, r.prompt(2, sampler))
	}
}
