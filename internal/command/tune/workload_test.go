package tune

import (
	"testing"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/model"
)

// The CPU back end stands in for a device, so that the GPUs' scripts run too.
func TestWorkloadsAgreeWithTheReferenceAndShowAWrongModel(t *testing.T) {
	for _, key := range []tuning.Key{
		{Path: tuning.Serial, Vocab: 50, Context: 200},
		{Path: tuning.Serial, Vocab: 3, Context: 1},
		{Path: tuning.Portable, Vocab: 50, Context: 100},
		{Path: tuning.Tensor, Vocab: 50, Context: 30},
	} {
		m := model.Config{Vocab: key.Vocab, Context: key.Context, Width: 16, Heads: 2, Blocks: 2, Inner: 16, Epsilon: 1e-5}
		right, err := model.Random(m, 1)
		if err != nil {
			t.Fatal(err)
		}
		script := newScript(key)
		want, err := computeReference(t.Context(), right, model.F32, script)
		if err != nil {
			t.Fatal(err)
		}
		m.Activation = model.ReLU
		wrong, err := model.Random(m, 1)
		if err != nil {
			t.Fatal(err)
		}
		for _, checkpoint := range []*model.Checkpoint{right, wrong} {
			config := script.config(m, model.F32)
			config.Logger = zap.NewNop()
			b, err := cpu.New(checkpoint, config, cpu.Options{Threads: 1})
			if err != nil {
				t.Fatal(err)
			}
			c := &candidate{key: key, script: script, backend: b, limits: b.Info().Limits}
			for _, workload := range append(Workloads(), tuning.Decode) {
				r, err := c.obey(order{workload, 1})
				if deviation := want.deviation(r.Answers); err != nil || (deviation < 0.002) != (checkpoint == right) {
					t.Errorf("%+v, %s, right model %v: deviation %g, error %v", key, workload, checkpoint == right, deviation, err)
				}
			}
			b.Close()
		}
	}
}

func TestDeviationJudgesTheChosenToken(t *testing.T) {
	want := reference{{}: {LogProb: -9, Top: []backend.Candidate{{Token: 5, LogProb: -1}, {Token: 6, LogProb: -1.25}, {Token: 7, LogProb: -3}}}}
	for _, test := range []struct {
		answer
		deviation float64
	}{
		{answer{LogProb: -9.5}, 0.5},
		{answer{Sampled: true, Token: 5, LogProb: -1}, 0},
		{answer{Sampled: true, Token: 6, LogProb: -1.25}, 0.25},
		{answer{Sampled: true, Token: 9, LogProb: -1}, 2},
	} {
		if got := want.deviation([]answer{test.answer}); got != test.deviation {
			t.Errorf("%+v is off by %g, want %g", test.answer, got, test.deviation)
		}
	}
}
