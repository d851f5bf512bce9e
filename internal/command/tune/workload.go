package tune

import (
	"math/rand/v2"
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/model"
)

// Workloads returns the workloads in the order in which they are tuned.
func Workloads() []tuning.Workload {
	return []tuning.Workload{tuning.Decode, tuning.Batch, tuning.Prefill}
}

// textCount is odd, so that a kernel which confuses rows a tile apart mixes texts.
const textCount = 5

// A scene is cycles of one shape. Every stream is fed a fixed text, not its own
// picks, so that each answer can be compared with the reference's.
type scene struct {
	streams  int
	position int // at which the first cycle starts
	rows     int // of each stream in each cycle
	cycles   int
	scores   bool // every row is scored; otherwise each stream's last one samples
}

func (s scene) end() int { return s.position + s.rows*s.cycles }

// text returns the text that a stream reads. Whole prompts are all the first one,
// which spares the reference from computing several.
func (s scene) text(stream int) int {
	if s.rows > 1 {
		return 0
	}
	return stream % textCount
}

// round returns the scenes whose mean time for a cycle is a workload's time. They
// mix sizes, so that no setting is fitted to one at the cost of its neighbours.
func round(key tuning.Key, workload tuning.Workload) []scene {
	steps := func(streams, position, cycles int) scene {
		cycles = min(cycles, (key.Context+1)/2)
		return scene{streams: streams, position: min(position, key.Context-cycles), rows: 1, cycles: cycles}
	}
	prompts := func(streams, rows int, scores bool) scene {
		return scene{streams: streams, rows: min(rows, key.Context), cycles: 1, scores: scores}
	}
	if key.Path == tuning.Serial { // a hundred times slower than a GPU
		return map[tuning.Workload][]scene{
			tuning.Decode:  {steps(1, 8, 8)},
			tuning.Batch:   {steps(4, 2, 2), steps(32, 2, 1)},
			tuning.Prefill: {prompts(1, 192, true)},
		}[workload]
	}
	scored := 2 // a cycle has 2,048 rows at most
	if key.Path == tuning.Tensor {
		scored = 8
	}
	return map[tuning.Workload][]scene{
		tuning.Decode:  {steps(1, 40, 56), steps(1, 512, 8)},
		tuning.Batch:   {steps(4, 64, 4), steps(32, 64, 16), steps(64, 64, 4)},
		tuning.Prefill: append(slices.Repeat([]scene{prompts(1, 1024, false)}, 4), prompts(1, 128, false), prompts(scored, 1024, true)),
	}[workload]
}

// A script is all that the workloads need, the same in every process.
type script struct {
	texts [textCount][]int32 // each has one token more than is ever fed, as the last target
	pages [][]int32          // of each stream
}

func newScript(key tuning.Key) *script {
	var lengths [textCount]int
	var ends []int
	for _, workload := range Workloads() {
		for _, scene := range round(key, workload) {
			ends = append(ends, make([]int, max(scene.streams-len(ends), 0))...)
			for stream := range scene.streams {
				ends[stream] = max(ends[stream], scene.end())
				lengths[scene.text(stream)] = max(lengths[scene.text(stream)], scene.end())
			}
		}
	}
	s, r := new(script), rand.New(rand.NewPCG(1, 1))
	for i, length := range lengths {
		for range length + 1 {
			s.texts[i] = append(s.texts[i], r.Int32N(int32(key.Vocab)))
		}
	}
	var next int32
	for _, end := range ends {
		pages := make([]int32, backend.PagesFor(end))
		for i := range pages {
			pages[i], next = next, next+1
		}
		s.pages = append(s.pages, pages)
	}
	return s
}

// config returns a back end's configuration with just the room that the script needs.
func (s *script) config(m model.Config, weights model.Precision) backend.Config {
	pages := int64(len(slices.Concat(s.pages...)))
	return backend.Config{Weights: weights, Slots: len(s.pages), KVBytes: pages * int64(m.Blocks) * desc.BlockPageBytes(m, weights)}
}

func (s *script) run(stream, text, position, rows int) backend.Run {
	return backend.Run{Slot: stream, Position: position, Tokens: s.texts[text][position:][:rows], Pages: s.pages[stream]}
}

// A place is a row of one of the texts.
type place struct{ Text, Position int }

// A step is a cycle, and the place that each of its picks asks about.
type step struct {
	cycle  backend.Cycle
	places []place
}

// steps returns the cycles of some scenes.
func (s *script) steps(scenes []scene) []step {
	var steps []step
	for _, scene := range scenes {
		for position := scene.position; position < scene.end(); position += scene.rows {
			var next step
			for stream := range scene.streams {
				next.add(s, scene, stream, position)
			}
			steps = append(steps, next)
		}
	}
	return steps
}

func (t *step) add(s *script, scene scene, stream, position int) {
	text := scene.text(stream)
	t.cycle.Runs = append(t.cycle.Runs, s.run(stream, text, position, scene.rows))
	for row := range scene.rows {
		pick := backend.Pick{Want: backend.WantSample, Row: stream*scene.rows + row}
		if scene.scores {
			pick.Want, pick.Target = backend.WantScore, s.texts[text][position+row+1]
		} else if row < scene.rows-1 {
			continue
		}
		t.cycle.Picks, t.places = append(t.cycle.Picks, pick), append(t.places, place{text, position + row})
	}
}

// prelude returns the cycles, of up to most rows, that make every stream greedy
// and compute the positions before its scenes.
func (s *script) prelude(scenes []scene, most int) []step {
	steps := make([]step, 1)
	for stream := range s.pages {
		// No workload mixes texts in one stream, and each has a row to compute.
		text, length := 0, 0
		for _, scene := range scenes {
			if stream < scene.streams {
				text, length = scene.text(stream), max(length, scene.position, 1)
			}
		}
		if length == 0 {
			break
		}
		if steps[len(steps)-1].cycle.Rows()+length > most {
			steps = append(steps, step{})
		}
		c := &steps[len(steps)-1].cycle
		c.Starts = append(c.Starts, backend.Start{Slot: stream, Sampler: new(backend.Sampler), Prompt: s.texts[text][:length]})
		c.Runs = append(c.Runs, s.run(stream, text, 0, length))
	}
	return steps
}

// play runs steps as the scheduler would, with the back end's own queue depth and
// flush interval.
func play(b backend.Backend, limits backend.Limits, steps []step) error {
	for submitted, waited := 0, 0; waited < len(steps); {
		if submitted == len(steps) || submitted-waited >= limits.Depth {
			if err := b.Wait(&steps[waited].cycle); err != nil {
				return err
			}
			waited++
			continue
		}
		if err := b.Submit(&steps[submitted].cycle); err != nil {
			return err
		}
		if submitted++; limits.FlushEvery > 0 && submitted%limits.FlushEvery == 0 {
			if err := b.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}
