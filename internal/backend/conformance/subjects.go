package conformance

import (
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/model"
)

// A subject is a model, the way in which a back end is built for it, and the
// cases that it is put through.
type subject struct {
	name       string
	config     model.Config
	weights    weights
	backend    backend.Config
	below      int // the [backend.Sampler.Below] of samplers that set none
	precisions []model.Precision
	cases      []testCase
}

type testCase struct {
	name string
	run  func(*rig)
}

// subjects lists a tier's models. An OpenCL back end compiles its kernels for
// each shape and precision, so shapes are few and serve several subjects.
func subjects(tier Tier) []subject {
	var (
		all    = []model.Precision{model.F32, model.F16, model.Int8}
		floats = all[:2]
		f32    = all[:1]
		f16    = all[1:2]
		narrow = all[1:]
	)
	whole := slices.Concat(forwardCases(), decodeCases(), samplerCases(), contractCases())
	shapeOnly := slices.Concat(forwardCases(), decodeCases())

	switch tier {
	case Tiny:
		odd := awkward(shape(40, 2, 53, 2, 67, 37))
		round := shape(64, 1, 128, 1, 131, 40)
		qwen := asLlama(shape(40, 2, 53, 2, 67, 37), 1)
		qwen.QKNorm, qwen.NoMLPBias, qwen.Window = true, false, model.Window{Size: 5, FirstBlock: 1}
		neox := shape(40, 1, 53, 2, 67, 37)
		neox.ParallelResidual, neox.Rotary = true, model.Rotary{Width: 10, Base: 100}
		return []subject{
			{"qwen", qwen, random, backend.Config{Slots: 4}, 0, f16, tinyCases()},
			{"neox", neox, random, backend.Config{Slots: 4}, 0, f16, tinyCases()},
			{"odd", odd, random, backend.Config{Slots: 4}, 61, all, tinyCases()},
			{"round", round, random, backend.Config{Slots: 4}, 0, narrow, tinyCases()},
			{"last_blocks", odd, random, backend.Config{Slots: 4, FirstBlock: 1}, 0, f32, rangeCases()[:1]},
			{"first_block", odd, random, backend.Config{Slots: 4, Blocks: 1}, 0, f32, rangeCases()[:1]},
		}
	case Families:
		slots := backend.Config{Slots: 42}
		llama := asLlama(shape(72, 6, 101, 2, 331, 150), 2)
		llama.Rotary.Factor, llama.Rotary.OriginalContext, llama.Rotary.LowTurns, llama.Rotary.HighTurns = 8, 64, 1, 4
		qwen := asLlama(shape(50, 4, 64, 2, 97, 150), 1)
		qwen.HeadWidth, qwen.Rotary.Width, qwen.QKNorm, qwen.NoQKVBias = 128, 128, true, false
		qwen.Window = model.Window{Size: 37, FirstBlock: 1}
		neox := shape(160, 2, 200, 3, 97, 200)
		neox.Activation, neox.UntiedHead, neox.ParallelResidual = model.GELUErf, true, true
		neox.Rotary, neox.Window = model.Rotary{Width: 20, Base: 100, Factor: 2}, model.Window{Size: 70, Every: 2}
		return []subject{
			{"llama", llama, random, slots, 0, all, shapeOnly},
			{"qwen", qwen, random, slots, 0, f16, shapeOnly},
			{"neox", neox, random, slots, 0, f16, shapeOnly},
			{"last_neox_blocks", neox, random, backend.Config{Slots: 4, FirstBlock: 1}, 0, f16, rangeCases()},
		}
	case Large:
		small := shape(768, 12, 3072, 2, 50257, 1024)
		slots := backend.Config{Slots: 66}
		return []subject{
			{"small", small, random, slots, 0, all, whole},
			{"xl", shape(1600, 25, 6400, 1, 3001, 200), random, slots, 0, narrow, shapeOnly},
			{"wide_heads", awkward(shape(240, 3, 333, 2, 1009, 300)), random, slots, 0, narrow, shapeOnly},
			{"width1088", shape(1088, 17, 4352, 1, 1009, 100), random, slots, 0, f16, shapeOnly},
			{"fixed_logits", small, fixedLogits, backend.Config{Slots: 66}, 50250, f16, fixedLogitCases()},
		}
	}

	odd := awkward(shape(60, 3, 101, 3, 331, 83))
	round := shape(128, 2, 512, 2, 1031, 272)
	head80 := shape(160, 2, 200, 2, 97, 80)
	head80.Activation, head80.UnscaledAttention, head80.UntiedHead = model.ReLU, true, true
	head7 := shape(21, 3, 9, 1, 19, 77)
	head7.Activation = model.SiLU
	bare := round
	bare.Epsilon, bare.UntiedHead = 0, true

	slots := backend.Config{Slots: 42}
	ending := append(rangeCases(), testCase{"input_not_finite", inputNotFinite})
	return []subject{
		{"round", round, random, slots, 0, all, whole},
		{"odd", odd, random, backend.Config{Slots: 42}, 301, all, whole},
		{"head80", head80, random, slots, 0, f32, shapeOnly},
		{"head7", head7, random, slots, 0, f32, shapeOnly},
		{"least_memory", odd, random, backend.Config{Slots: 1, KVBytes: 1}, 0, f32, leastMemoryCases()},
		{"first_block", odd, random, backend.Config{Slots: 4, Blocks: 1}, 0, all, rangeCases()},
		{"middle_block", odd, random, backend.Config{Slots: 4, FirstBlock: 1, Blocks: 1}, 0, all, rangeCases()},
		{"last_blocks", odd, random, backend.Config{Slots: 4, FirstBlock: 1}, 0, all, ending},
		{"last_round_block", round, random, backend.Config{Slots: 4, FirstBlock: 1}, 0, narrow, ending},
		{"fixed_logits", round, fixedLogits, backend.Config{Slots: 42}, 1024, floats, fixedLogitCases()},
		{"int8_fixed_logits", round, fixedLogits, backend.Config{Slots: 42}, 1024, all[2:], tieCases()},
		{"low_logits", round, lowLogits, slots, 0, floats, tieCases()},
		{"extremes", round, extremes, slots, 0, all, extremeCases()},
		{"not_finite", bare, zeroRow, slots, 0, f16, notFiniteCases()},
	}
}

func shape(width, heads, inner, blocks, vocab, context int) model.Config {
	return model.Config{
		Width: width, Heads: heads, Inner: inner, Blocks: blocks, Vocab: vocab, Context: context,
		Epsilon: 1e-5, StartToken: -1, EndToken: -1,
	}
}

func awkward(c model.Config) model.Config {
	c.Activation, c.ScaleByBlock, c.Epsilon = model.GELUErf, true, 1e-3
	return c
}

func asLlama(c model.Config, kvHeads int) model.Config {
	c.KVHeads, c.Rotary = kvHeads, model.Rotary{Width: c.HeadSize(), Base: 10000}
	c.RMSNorm, c.GatedMLP, c.Activation = true, true, model.SiLU
	c.NoQKVBias, c.NoProjectionBias, c.NoMLPBias = true, true, true
	return c
}
