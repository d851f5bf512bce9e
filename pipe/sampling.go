package pipe

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// strongest bounds every penalty and bias. It is far beyond any logit, so
// larger values act no differently, and it keeps float32 from overflowing even
// at the lowest temperature.
const strongest = 1e9

// drawnSeeds bounds the seeds that are drawn, so that they and their successors
// survive a JSON parser that reads numbers as float64.
const drawnSeeds = 1 << 52

// sampler checks the settings and brings them into the ranges that back ends
// rely on. Of vocab ids, the first sampled may be chosen.
func (s *Sampling) sampler(vocab, sampled int) (backend.Sampler, error) {
	if err := s.checkNumbers(); err != nil {
		return backend.Sampler{}, err
	}
	if err := checkIDs("Allowed", s.Allowed, sampled); err != nil {
		return backend.Sampler{}, err
	}
	bias, err := s.bias(vocab, sampled)
	if err != nil {
		return backend.Sampler{}, err
	}
	out := backend.Sampler{
		Below:     sampled,
		Seed:      rand.Uint64N(drawnSeeds),
		Presence:  clamp(s.PresencePenalty, -strongest, strongest),
		Frequency: clamp(s.FrequencyPenalty, -strongest, strongest),
		Bias:      bias,
		Allowed:   sortedSet(s.Allowed),
	}
	if s.Seed != nil {
		out.Seed = *s.Seed
	}
	if s.RepetitionPenalty != 0 && s.RepetitionPenalty != 1 {
		out.Repetition = clamp(s.RepetitionPenalty, 1/strongest, strongest)
	}
	if s.Temperature == 0 {
		return out, nil // no filter removes the likeliest token
	}
	out.Temperature = clamp(s.Temperature, backend.MinTemperature, 1/backend.MinTemperature)
	out.MinP = float32(s.MinP)
	if s.TopK < sampled {
		out.TopK = s.TopK
	}
	if s.TopP > 0 && float32(s.TopP) < 1 {
		out.TopP = clamp(s.TopP, 1e-20, 1) // rounded to 0 it would be off
	}
	return out, nil
}

func (s *Sampling) checkNumbers() error {
	const huge = math.MaxFloat64
	for _, n := range []struct {
		name             string
		value, low, high float64
		want             string
	}{
		{"Temperature", s.Temperature, 0, huge, "finite and not negative"},
		{"TopK", float64(s.TopK), 0, huge, "0 or more"},
		{"TopP", s.TopP, 0, 1, "from 0 to 1"},
		{"MinP", s.MinP, 0, 1, "from 0 to 1"},
		{"RepetitionPenalty", s.RepetitionPenalty, 0, huge, "finite and not negative"},
		{"PresencePenalty", s.PresencePenalty, -huge, huge, "finite"},
		{"FrequencyPenalty", s.FrequencyPenalty, -huge, huge, "finite"},
	} {
		if !(n.value >= n.low && n.value <= n.high) {
			return fmt.Errorf("%w: %s is %g; it must be %s", ErrInvalid, n.name, n.value, n.want)
		}
	}
	return nil
}

func (s *Sampling) bias(vocab, sampled int) ([]backend.Bias, error) {
	if len(s.Bias) == 0 {
		return nil, nil
	}
	ids := slices.Sorted(maps.Keys(s.Bias))
	if err := checkIDs("Bias", ids, vocab); err != nil {
		return nil, err
	}
	var bias []backend.Bias
	for _, id := range ids {
		value := s.Bias[id]
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return nil, fmt.Errorf("%w: the Bias of token %d is %g; it must be finite (-1000 bans a token)",
				ErrInvalid, id, value)
		}
		if int(id) < sampled {
			bias = append(bias, backend.Bias{Token: id, Value: clamp(value, -strongest, strongest)})
		}
	}
	return bias, nil
}

func clamp(x, low, high float64) float32 { return float32(min(max(x, low), high)) }
