package conformance

import (
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/model"
)

// familySubjects are small models with the switches that GPT-2 lacks.
func familySubjects() []subject {
	slots, shapeOnly := backend.Config{Slots: 42}, shapeCases()
	llama := asLlama(shape(72, 6, 101, 2, 331, 150), 2)
	llama.Rotary.Factor, llama.Rotary.OriginalContext, llama.Rotary.LowFreqFactor, llama.Rotary.HighFreqFactor = 8, 64, 1, 4
	qwen := asLlama(shape(50, 4, 64, 2, 97, 150), 1)
	qwen.HeadWidth, qwen.Rotary.Width, qwen.QKNorm, qwen.NoQKVBias = 128, 128, true, false
	qwen.Window = model.Window{Size: 37, FirstBlock: 1}
	neox := shape(160, 2, 200, 3, 97, 200)
	neox.Activation, neox.UntiedHead, neox.ParallelResidual = model.GELUErf, true, true
	neox.Rotary, neox.Window = model.Rotary{Width: 20, Base: 100, Factor: 2}, model.Window{Size: 70, Every: 2}
	pastWindow := append(rangeCases(), testCase{"past_the_window", func(r *rig) { scoreChunks(r, 90, 1, 1) }})
	// A rotary pair of these heads lies on both sides of column 96.
	oddHeads := asLlama(shape(84, 12, 53, 1, 97, 90), 2)
	oddHeads.Rotary.Width, oddHeads.NoMLPBias, oddHeads.Activation = 6, false, model.GELUTanh
	// Rows differ more in sensitivity the narrower a model is. At a width of 64, rounding to f16 alone often takes
	// one of so many past the tolerance.
	long := asLlama(shape(256, 2, 256, 2, 97, 8192), 1)
	long.HeadWidth, long.Rotary.Width, long.Window = 16, 16, model.Window{Size: 1100, FirstBlock: 1}
	far := asLlama(shape(16, 2, 16, 1, 97, 131072), 1)
	far.Rotary.Base, far.Window.Size = 100, 20
	return []subject{
		{"llama", llama, random, slots, 0, everyPrecision, shapeOnly},
		{"qwen", qwen, random, slots, 0, f16, shapeOnly},
		{"neox", neox, random, slots, 0, f16, shapeOnly},
		{"last_neox_blocks", neox, random, backend.Config{Slots: 4, FirstBlock: 1}, 0, f16, pastWindow},
		{"odd_heads", oddHeads, random, slots, 0, f32, shapeOnly},
		{"largest_vocabulary", asLlama(shape(16, 2, 16, 1, 256000, 40), 1), random, backend.Config{Slots: 4}, 0, f16, tinyCases()},
		{"long", long, random, backend.Config{Slots: 16, KVBytes: 64 << 20}, 0, floats, longCases()},
		{"far", far, random, backend.Config{Slots: 1}, 0, f32, []testCase{{"position_100000", farPosition}}},
	}
}

// largeFamilySubjects have a block or two of real models. The wider ones have a small
// vocabulary and context, or the reference would take minutes.
func largeFamilySubjects() []subject {
	slots, shapeOnly := backend.Config{Slots: 66}, shapeCases()
	smollm2 := asLlama(shape(576, 9, 1536, 2, 49152, 1024), 3)
	smollm2.Rotary.Base = 100000
	long := smollm2
	long.Blocks, long.Vocab, long.Context = 1, 1009, 4200
	llama := asLlama(shape(2048, 32, 8192, 1, 3001, 200), 8)
	llama.Rotary = model.Rotary{Width: 64, Base: 500000, Factor: 32, OriginalContext: 8192, LowFreqFactor: 1, HighFreqFactor: 4}
	twoBlocks := llama // Q4_K_M's types differ between them
	twoBlocks.Blocks = 2
	// Most of its matrices are deep enough to pass through the decode megakernel in parts, the last of them short.
	deep := asLlama(shape(1792, 28, 97*64, 2, 1009, 100), 4)
	deep.UntiedHead = true
	qwen3 := asLlama(shape(1024, 16, 3072, 2, 3001, 300), 8)
	qwen3.HeadWidth, qwen3.Rotary, qwen3.QKNorm, qwen3.Epsilon = 128, model.Rotary{Width: 128, Base: 1000000}, true, 1e-6
	return []subject{
		{"smollm2", smollm2, random, slots, 0, everyPrecision, shapeOnly},
		{"long_smollm2", long, random, backend.Config{Slots: 16}, 0, f16, longCases()},
		{"llama_1b", llama, random, slots, 0, withInt4, shapeOnly},
		{"llama_1b_q4_k_m", twoBlocks, q4KM, slots, 0, stored, shapeOnly},
		{"deep_stored", deep, everyType, slots, 0, stored, shapeOnly},
		{"qwen3", qwen3, random, slots, 0, narrow, shapeOnly},
	}
}

func asLlama(c model.Config, kvHeads int) model.Config {
	c.KVHeads, c.Rotary = kvHeads, model.Rotary{Width: c.HeadSize(), Base: 10000}
	c.RMSNorm, c.GatedMLP, c.Activation = true, true, model.SiLU
	c.NoQKVBias, c.NoProjectionBias, c.NoMLPBias = true, true, true
	return c
}

func longCases() []testCase { return []testCase{{"chunks_then_decode", longContext}} }

// longContext scores a whole context in chunks of many sizes, and then decodes at
// lengths all through it.
func longContext(r *rig) {
	long, sizes := r.sequence(), []int{500, 37, 1, 129, 1000, 5}
	for i := 0; long.position < r.model.Context-endRows; i++ {
		r.scoreAll(long, min(sizes[i%len(sizes)], r.model.Context-endRows-long.position))
	}
	decodeThroughContext(r, long)
}

// farPosition needs a window to be cheap. That far on, rotary angles that were
// computed in float32 are a thousandth of a radian off.
func farPosition(r *rig) {
	s, c := r.sequence(), new(backend.Cycle)
	r.prefill(s, 100000)
	r.scoreAll(s, 70)
	r.start(c, s, 1, backend.Sampler{})
	r.run(c)
	r.generate(20, 2, s)
}
