package desc

import (
	"math"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// A slotSampler is the part of a slot's sampler that travels with each pick.
type slotSampler struct {
	settings planPick
	seed     uint64
}

// start gives a slot to a sequence. Only penalties and biases need more than
// the plan: the prompt in the slot's history, and a row of biases.
func (b *Backend) start(start *backend.Start) error {
	s := start.Sampler
	settings := planPick{
		temperature: s.Temperature, topK: int32(s.TopK), topP: s.TopP, minP: s.MinP,
		repetition: s.Repetition, presence: s.Presence, frequency: s.Frequency,
		promptLength: int32(len(start.Prompt) - start.Sampled), sampled: int32(s.Sampled(b.model.Vocab)),
	}
	if len(s.Bias) > 0 || len(s.Allowed) > 0 {
		settings.biased = 1
	}
	b.samplers[start.Slot] = slotSampler{settings, s.Seed}
	if settings.biased == 0 && !s.Penalises() {
		return nil
	}

	// A cycle in flight may yet be run again, and then needs the slot as it was.
	if err := b.awaitAll(); err != nil {
		return err
	}
	slot := int64(start.Slot)
	if s.Penalises() {
		history := 4 * slot * int64(b.model.Context+1)
		if err := b.queue.EnqueueWriteBuffer(b.buffers.history, true, history, bytesOf(start.Prompt), nil); err != nil {
			return err
		}
	}
	if settings.biased == 0 {
		return nil
	}
	biases := bytesOf(denseBiases(s, b.sizes.logits))
	return b.queue.EnqueueWriteBuffer(b.buffers.biases, true, slot*int64(len(biases)), biases, nil)
}

// denseBiases returns a bias for each id, with −∞ for those that are not allowed.
func denseBiases(s *backend.Sampler, ids int) []float32 {
	biases := make([]float32, ids)
	if len(s.Allowed) > 0 {
		for id := range biases {
			biases[id] = float32(math.Inf(-1))
		}
		for _, id := range s.Allowed {
			biases[id] = 0
		}
	}
	for _, bias := range s.Bias {
		biases[bias.Token] += bias.Value
	}
	return biases
}
