package knownanswer

import (
	"math"
	"testing"

	"github.com/gptpipe/gptpipe/internal/backend"
)

func TestDeviation(t *testing.T) {
	top := []backend.Candidate{{Token: 5, LogProb: -1}, {Token: 6, LogProb: -1.25}, {Token: 7, LogProb: -3}}
	reference := Reference{{}: {LogProb: -9, Top: top, State: []float32{3, 4}}}
	inf := math.Inf(1)
	for name, test := range map[string]struct {
		answer Answer
		want   Deviation
	}{
		"a score":              {Answer{Want: backend.WantScore, LogProb: -9.5}, Deviation{LogProb: 0.5}},
		"the likeliest token":  {Answer{Want: backend.WantSample, Token: 5, LogProb: -1}, Deviation{}},
		"the next likeliest":   {Answer{Want: backend.WantSample, Token: 6, LogProb: -1.25}, Deviation{LogProb: 0.25}},
		"an unlikely token":    {Answer{Want: backend.WantSample, Token: 9, LogProb: -1}, Deviation{LogProb: 2}},
		"a top-k":              {Answer{Want: backend.WantScore, LogProb: -9, Top: top[:2]}, Deviation{}},
		"a top-k with a gap":   {Answer{Want: backend.WantScore, LogProb: -9, Top: []backend.Candidate{top[0], top[2]}}, Deviation{LogProb: 1.75}},
		"a state":              {Answer{Want: backend.WantHidden, State: []float32{3, 5}}, Deviation{State: 0.2}},
		"a state that is lost": {Answer{Want: backend.WantHidden}, Deviation{State: inf}},
		"an unknown place":     {Answer{Place: Place{Position: 1}}, Deviation{inf, inf}},
	} {
		if got := reference.Deviation([]Answer{test.answer}); got != test.want {
			t.Errorf("%s is off by %+v, want %+v", name, got, test.want)
		}
	}

	nan, right := float32(math.NaN()), Answer{Want: backend.WantScore, LogProb: -9}
	for name, answers := range map[string][]Answer{
		"no answers":     nil,
		"a NaN score":    {{Want: backend.WantScore, LogProb: nan}, right},
		"a NaN in state": {{Want: backend.WantHidden, State: []float32{3, nan}}, right},
	} {
		if reference.Deviation(answers).Within(Deviation{1e6, 1e6}) {
			t.Errorf("%s would pass", name)
		}
	}
}
