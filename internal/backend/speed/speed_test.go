package speed

import (
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu"
	"github.com/gptpipe/gptpipe/model"
)

// testdata/v1 is a cache folder as gptpipe left it. It must never be edited.
func TestTimesOfVersion1AreFoundOnlyByTheirKey(t *testing.T) {
	key := Key{GPU: "Iris Xe", Driver: "23.17", Launch: "auto", CPU: "Core i7", Model: "{Width:768}", Weights: "f16"}
	if got, ok := key.Recall("testdata/v1"); !ok || got != (Times{GPU: 1500 * time.Millisecond, CPU: 900 * time.Millisecond}) {
		t.Errorf("Recall = %+v, %t", got, ok)
	}
	key.Driver = "24.1"
	if _, ok := key.Recall("testdata/v1"); ok {
		t.Error("the times hold for another driver")
	}
}

func TestARequestIsTimedWithinAnyContext(t *testing.T) {
	for _, context := range []int{1, 17, 200} {
		m := model.Config{Vocab: 50, Context: context, Width: 16, Heads: 2, Blocks: 1, Inner: 16, Epsilon: 1e-5}
		checkpoint, err := model.Random(m, 1)
		if err != nil {
			t.Fatal(err)
		}
		b, err := cpu.New(checkpoint, backend.Config{Slots: 1, Logger: zap.NewNop()}, cpu.Options{Threads: 1})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Request(b, m); err != nil {
			t.Errorf("a context of %d: %v", context, err)
		}
		b.Close()
	}
}
