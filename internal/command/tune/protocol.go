package tune

import (
	"github.com/gptpipe/gptpipe/internal/backend/desc"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/backend/knownanswer"
	"github.com/gptpipe/gptpipe/model"
)

// The tuner writes lines of JSON to a child: a setup, then any number of requests.
// The child gives a reply to each, and exits when its input ends.

// A setup asks a child to build a candidate and load the model.
type setup struct {
	Device   string
	Key      tuning.Key
	Weights  model.Precision
	Launch   desc.Launch
	Settings tuning.Settings
	CacheDir string
}

// A request asks for so many timed rounds of a workload. An untimed warm-up round
// comes first, unless the last request was for the same workload.
type request struct {
	Workload tuning.Workload
	Rounds   int
}

// replyPrefix sets a reply apart from anything that a driver prints.
const replyPrefix = "gptpipe-reply "

type reply struct {
	Error        string               `json:",omitempty"`
	Microseconds []float64            `json:",omitempty"` // for a cycle, in each timed round
	Answers      []knownanswer.Answer `json:",omitempty"` // of the warm-up round and the last one
}
