package stages

import (
	"errors"
	"time"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/model"
)

const (
	probeRows = 128 // a typical micro-batch
	probeRuns = 4   // the first warms the device up
)

// Speed returns how many rows a second a device takes through one block of a
// model that has at least three. It opens a back end for that block and closes it.
func Speed(m model.Config, config backend.Config, open func(backend.Config) (backend.Backend, error)) (speed float64, err error) {
	// A middle block needs neither the embedding nor the LM head.
	config.FirstBlock, config.Blocks, config.KVBytes = 1, 1, 1
	b, err := open(config)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, b.Close()) }()

	rows := min(probeRows, config.Positions(m), b.Info().Rows)
	run := backend.Run{Tokens: make([]int32, rows)}
	for page := range backend.PagesFor(rows) {
		run.Pages = append(run.Pages, int32(page))
	}
	c := backend.Cycle{Runs: []backend.Run{run}, Input: make([]float32, rows*m.Width), Output: make([]float32, rows*m.Width)}
	for i := range c.Input {
		c.Input[i] = float32(i%7 - 3)
	}
	for range probeRuns {
		began := time.Now()
		if err := b.Submit(&c); err != nil {
			return 0, err
		}
		if err := b.Wait(&c); err != nil {
			return 0, err
		}
		speed = max(speed, float64(rows)/max(time.Since(began), time.Microsecond).Seconds())
	}
	return speed, nil
}
