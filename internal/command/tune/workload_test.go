package tune

import (
	"testing"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend/cpu"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/backend/knownanswer"
	"github.com/gptpipe/gptpipe/model"
)

// The CPU back end stands in for a device, so that the GPUs' workloads run too.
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
		in := newInputs(key)
		want, err := knownanswer.NewReference(t.Context(), right, in.config(m, model.F32), in.texts)
		if err != nil {
			t.Fatal(err)
		}
		m.Activation = model.ReLU
		wrong, err := model.Random(m, 1)
		if err != nil {
			t.Fatal(err)
		}
		for _, checkpoint := range []*model.Checkpoint{right, wrong} {
			config := in.config(m, model.F32)
			config.Logger = zap.NewNop()
			b, err := cpu.New(checkpoint, config, cpu.Options{Threads: 1})
			if err != nil {
				t.Fatal(err)
			}
			c := &candidate{key: key, inputs: in, backend: b, limits: b.Info().Limits}
			for _, workload := range append(Workloads(), tuning.Decode) {
				r, err := c.handle(request{workload, 1})
				if deviation := want.Deviation(r.Answers).LogProb; err != nil || (deviation < 0.002) != (checkpoint == right) {
					t.Errorf("%+v, %s, right model %v: deviation %g, error %v", key, workload, checkpoint == right, deviation, err)
				}
			}
			b.Close()
		}
	}
}
