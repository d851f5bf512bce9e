package tune

import (
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/backend/knownanswer"
	"github.com/gptpipe/gptpipe/model"
)

// Workloads returns the workloads in the order in which they are tuned.
func Workloads() []tuning.Workload {
	return []tuning.Workload{tuning.Decode, tuning.Batch, tuning.Prefill}
}

// textCount is odd, so that a kernel which confuses rows a tile apart mixes texts.
const textCount = 5

// A batchShape describes consecutive cycles of one size.
type batchShape struct {
	streams  int
	position int // at which the first cycle starts
	rows     int // of each stream in each cycle
	cycles   int
	scores   bool // every row is scored; otherwise each stream's last one samples
}

func (s batchShape) end() int { return s.position + s.rows*s.cycles }

// text returns the text that a stream reads. Whole prompts are all the first one,
// which spares the reference from computing several.
func (s batchShape) text(stream int) int {
	if s.rows > 1 {
		return 0
	}
	return stream % textCount
}

// shapesOf returns one round of a workload, whose time is the mean over these cycles.
// They mix sizes, so that no setting is fitted to one at the cost of its neighbours.
func shapesOf(key tuning.Key, workload tuning.Workload) []batchShape {
	decode := func(streams, position, cycles int) batchShape {
		cycles = min(cycles, (key.Context+1)/2)
		return batchShape{streams: streams, position: min(position, key.Context-cycles), rows: 1, cycles: cycles}
	}
	prefill := func(streams, rows int, scores bool) batchShape {
		return batchShape{streams: streams, rows: min(rows, key.Context), cycles: 1, scores: scores}
	}
	if key.Path == tuning.Serial { // a hundred times slower than a GPU
		return map[tuning.Workload][]batchShape{
			tuning.Decode:  {decode(1, 8, 8)},
			tuning.Batch:   {decode(4, 2, 2), decode(32, 2, 1)},
			tuning.Prefill: {prefill(1, 192, true)},
		}[workload]
	}
	scored := 2 // a cycle has 2,048 rows at most
	if key.Path == tuning.Tensor {
		scored = 8
	}
	return map[tuning.Workload][]batchShape{
		tuning.Decode:  {decode(1, 40, 56), decode(1, 512, 8)},
		tuning.Batch:   {decode(4, 64, 4), decode(32, 64, 16), decode(64, 64, 4)},
		tuning.Prefill: append(slices.Repeat([]batchShape{prefill(1, 1024, false)}, 4), prefill(1, 128, false), prefill(scored, 1024, true)),
	}[workload]
}

// inputs are the tokens and KV pages of all workloads, the same in every process.
type inputs struct {
	texts knownanswer.Texts
	pages [][]int32 // of each stream
}

func newInputs(key tuning.Key) *inputs {
	var lengths [textCount]int
	var ends []int
	for _, workload := range Workloads() {
		for _, shape := range shapesOf(key, workload) {
			ends = append(ends, make([]int, max(shape.streams-len(ends), 0))...)
			for stream := range shape.streams {
				ends[stream] = max(ends[stream], shape.end())
				lengths[shape.text(stream)] = max(lengths[shape.text(stream)], shape.end())
			}
		}
	}
	in := &inputs{texts: knownanswer.NewTexts(key.Vocab, lengths[:]...)}
	for _, end := range ends {
		in.pages = append(in.pages, knownanswer.PageRange(in.pageCount(), end))
	}
	return in
}

func (in *inputs) pageCount() int { return len(slices.Concat(in.pages...)) }

// config returns a back end's configuration with just the room that the workloads need.
func (in *inputs) config(m model.Config, weights model.Precision) backend.Config {
	kvBytes := int64(in.pageCount()) * int64(m.Blocks) * desc.BlockPageBytes(m, weights)
	return backend.Config{Weights: weights, Slots: len(in.pages), KVBytes: kvBytes}
}

// timedCycles returns the cycles that some shapes describe.
func (in *inputs) timedCycles(shapes []batchShape) []knownanswer.Probe {
	var probes []knownanswer.Probe
	for _, shape := range shapes {
		for position := shape.position; position < shape.end(); position += shape.rows {
			probes = append(probes, in.cycleAt(shape, position))
		}
	}
	return probes
}

func (in *inputs) cycleAt(shape batchShape, position int) (p knownanswer.Probe) {
	for stream := range shape.streams {
		p.AddRun(in.texts, knownanswer.Place{Text: shape.text(stream), Position: position}, shape.rows, stream, in.pages[stream])
	}
	for row := range shape.streams * shape.rows {
		if shape.scores {
			p.AddPick(in.texts, backend.Pick{Want: backend.WantScore, Row: row})
		} else if (row+1)%shape.rows == 0 {
			p.AddPick(in.texts, backend.Pick{Want: backend.WantSample, Row: row})
		}
	}
	return p
}

// setupCycles returns the cycles, of up to mostRows, that make every stream greedy
// and fill its KV pages up to where the shapes start.
func (in *inputs) setupCycles(shapes []batchShape, mostRows int) []knownanswer.Probe {
	probes := make([]knownanswer.Probe, 1)
	for stream, pages := range in.pages {
		// No workload mixes texts in one stream, and each has a row to compute.
		text, length := 0, 0
		for _, shape := range shapes {
			if stream < shape.streams {
				text, length = shape.text(stream), max(length, shape.position, 1)
			}
		}
		if length == 0 {
			break
		}
		if probes[len(probes)-1].Cycle.Rows()+length > mostRows {
			probes = append(probes, knownanswer.Probe{})
		}
		p := &probes[len(probes)-1]
		p.StartGreedy(stream, in.texts[text][:length])
		p.AddRun(in.texts, knownanswer.Place{Text: text}, length, stream, pages)
	}
	return probes
}
