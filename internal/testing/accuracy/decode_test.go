package accuracy

import (
	"testing"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/gpt"
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/cpu"
	"github.com/gptpipe/gptpipe/internal/backend/desc"
	"github.com/gptpipe/gptpipe/model"
)

// scoreTokenByToken scores a text one row a cycle, which takes a back end's path
// for decoding. The public API cannot: it decodes only what it has sampled.
func scoreTokenByToken(t *testing.T, dir string, options gpt.Options, tokens []int32) []float32 {
	b := openBackend(t, dir, options)
	defer b.Close()
	pages := make([]int32, backend.PagesFor(len(tokens)))
	for i := range pages {
		pages[i] = int32(i)
	}
	var logProbs []float32
	for position, target := range tokens[1:] {
		c := &backend.Cycle{
			Runs:  []backend.Run{{Position: position, Tokens: tokens[position:][:1], Pages: pages}},
			Picks: []backend.Pick{{Want: backend.WantScore, Target: target}},
		}
		must(t, b.Submit(c))
		must(t, b.Wait(c))
		logProbs = append(logProbs, c.Results[0].LogProb)
	}
	return logProbs
}

func openBackend(t *testing.T, dir string, options gpt.Options) backend.Backend {
	checkpoint, err := model.Open(dir)
	must(t, err)
	defer checkpoint.Close()
	config := backend.Config{Weights: options.Weights, Slots: 1, Logger: zap.NewNop()}
	if options.Device == "cpu" {
		b, err := cpu.New(checkpoint, config, cpu.Options{})
		must(t, err)
		return b
	}
	devices, err := desc.Devices()
	must(t, err)
	b, err := desc.New(devices[0], checkpoint, config, desc.Options{})
	must(t, err)
	return b
}
