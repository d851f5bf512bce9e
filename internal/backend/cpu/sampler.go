package cpu

import (
	"math"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu/simd"
)

// A chooser takes the steps of [backend.Sampler], without ever sorting the
// vocabulary. It holds one worker's scratch memory for them.
type chooser struct {
	adjusted []float32 // logits after penalties and bias
	counts   []int32   // by token; all 0 between calls
	entries  []entry
}

// choose samples the token for a position. It does not change logits, which
// hold no NaN, and which are all less than the model's own by offset.
func (c *chooser) choose(k *simd.Kernels, s *slot, logits []float32, offset float32, position int) int32 {
	sampler := &s.sampler
	if sampler.Penalises() || len(sampler.Bias) > 0 || len(sampler.Allowed) > 0 {
		logits = c.adjust(s, logits, offset, position)
	}
	highest := k.Max(logits)
	first := int32(k.Find(logits, highest))
	if sampler.Temperature == 0 || highest < lowest {
		return first
	}
	d := simd.Draw{
		Key:   backend.DrawKey(sampler.Seed, position),
		Floor: lowest, Shift: highest, Scale: 1 / sampler.Temperature,
	}
	if sampler.TopK > 0 {
		return drawAmong(c.likeliest(k, logits, sampler.TopK), sampler, d)
	}
	return drawAmongAll(k, logits, first, sampler, d)
}

// adjust returns a copy of the logits with penalties, bias and the list of
// allowed tokens applied.
func (c *chooser) adjust(s *slot, logits []float32, offset float32, position int) []float32 {
	sampler, adjusted := &s.sampler, c.adjusted[:len(logits)]
	if len(sampler.Allowed) == 0 {
		copy(adjusted, logits)
	} else {
		adjusted[0] = float32(math.Inf(-1))
		for n := 1; n < len(adjusted); n *= 2 {
			copy(adjusted[n:], adjusted[:n])
		}
		for _, token := range sampler.Allowed {
			if int(token) < len(logits) {
				adjusted[token] = logits[token]
			}
		}
	}
	if sampler.Penalises() {
		c.penalise(s, adjusted, offset, s.tokens[:min(position, len(s.tokens))])
	}
	for _, bias := range sampler.Bias {
		if inPlay(adjusted, bias.Token) {
			adjusted[bias.Token] = finite(adjusted[bias.Token] + bias.Value)
		}
	}
	return adjusted
}

// inPlay reports whether a token may be sampled.
func inPlay(logits []float32, token int32) bool {
	return token != noToken && int(token) < len(logits) && logits[token] >= lowest
}

// finite keeps an extreme penalty from making an infinity, which would read as
// a token that is not allowed, or turn into NaN.
func finite(logit float32) float32 { return min(max(logit, lowest), -lowest) }

func (c *chooser) penalise(s *slot, logits []float32, offset float32, history []int32) {
	// A count's lowest bit says that the token occurs, and the rest how often it
	// was sampled.
	for position, token := range history {
		if inPlay(logits, token) {
			c.counts[token] |= 1
			if position >= s.prompt {
				c.counts[token] += 2
			}
		}
	}
	for _, token := range history {
		if !inPlay(logits, token) || c.counts[token] == 0 {
			continue
		}
		logit := logits[token] + offset
		if r := s.sampler.Repetition; r != 0 && logit > 0 {
			logit /= r
		} else if r != 0 {
			logit *= r
		}
		if n := c.counts[token] >> 1; n > 0 {
			logit = finite(logit) - (s.sampler.Presence + float32(n)*s.sampler.Frequency)
		}
		logits[token], c.counts[token] = finite(logit-offset), 0
	}
}

func logWeight(d *simd.Draw, logit float32) float64 {
	return (float64(logit) - float64(d.Shift)) * float64(d.Scale)
}

func gumbelScore(d *simd.Draw, token int32, logit float32) float64 {
	return logWeight(d, logit) - math.Log(-math.Log(float64(backend.Uniform(d.Key, token))))
}

// massLimit returns the weight before a token at which top-p drops it.
func massLimit(sampler *backend.Sampler, total float64) float64 {
	return float64(sampler.TopP) * (1 - backend.TopPSlack) * total
}

// drawAmong applies top-p and min-p to tokens that are in order, and draws.
func drawAmong(entries []entry, sampler *backend.Sampler, d simd.Draw) int32 {
	limit := math.Inf(1)
	if sampler.TopP > 0 {
		total := 0.0
		for _, e := range entries {
			total += math.Exp(logWeight(&d, e.logit))
		}
		limit = massLimit(sampler, total)
	}
	winner, best, before := entries[0].token, math.Inf(-1), 0.0
	for _, e := range entries {
		weight := math.Exp(logWeight(&d, e.logit))
		if before >= limit || weight < float64(sampler.MinP) {
			break
		}
		before += weight
		if score := gumbelScore(&d, e.token, e.logit); score > best {
			winner, best = e.token, score
		}
	}
	return winner
}

// drawAmongAll draws from the whole vocabulary, whose likeliest token is first.
//
// For top-p it draws without the filter and then asks whether the winner passes
// it. If not, neither does any token after it in the order, and the draw is made
// again without them. The noise is fixed, so this ends with the winner among the
// tokens that pass, and each round drops on average half of the excess weight.
func drawAmongAll(k *simd.Kernels, logits []float32, first int32, sampler *backend.Sampler, d simd.Draw) int32 {
	limit := math.Inf(1)
	if sampler.TopP > 0 {
		limit = massLimit(sampler, k.Mass(logits, lowest, d.Shift, d.Scale))
	}
	if sampler.MinP > 0 {
		floor := float64(d.Shift) + math.Log(float64(sampler.MinP))/float64(d.Scale)
		if d.Floor = finite(float32(floor)); float64(d.Floor) < floor {
			d.Floor = above(d.Floor)
		}
	}
	cut := entry{d.Floor, int32(len(logits))} // the first token that is out
	for {
		winner, best := first, gumbelScore(&d, first, d.Shift)
		d.Floor, d.Bar = cut.logit, float32(best)
		for i := k.FindContender(logits, 0, d); i < len(logits); i = k.FindContender(logits, i+1, d) {
			e := entry{logits[i], int32(i)}
			if score := gumbelScore(&d, e.token, e.logit); score > best && e.before(cut) {
				winner, best, d.Bar = e.token, score, float32(score)
			}
		}
		if winner == first || sampler.TopP == 0 {
			return winner
		}
		cut = entry{logits[winner], winner}
		before := k.Mass(logits[:winner], cut.logit, d.Shift, d.Scale) + k.Mass(logits[winner:], above(cut.logit), d.Shift, d.Scale)
		if before < limit {
			return winner
		}
	}
}
