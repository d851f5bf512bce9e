package gpt

import (
	"context"

	"github.com/gptpipe/gptpipe/pipe"
	"github.com/gptpipe/gptpipe/profile"
)

// Types that are declared, with their fields, in packages pipe and profile.
type (
	// ProfileOptions says what a profile records. The zero value gives the defaults.
	ProfileOptions = pipe.ProfileOptions
	// A Profiler records a model's work until it is stopped.
	Profiler = pipe.Profiler
	// A Profile holds spans and their statistics, and writes them as a table, an
	// SVG picture or a trace.
	Profile = profile.Profile
)

// StartProfile records all calls' work on the model, coil by coil, until the
// profiler is stopped or the model is closed. The work runs as it would
// otherwise, with the same results, and the memory taken is bounded however long
// it lasts. Nil options mean the defaults. ctx bounds only the start.
func (m *Model) StartProfile(ctx context.Context, options *ProfileOptions) (*Profiler, error) {
	return m.pipe.StartProfile(ctx, options)
}
