package accuracy

import (
	"flag"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest"

	"github.com/gptpipe/gptpipe/gpt"
	"github.com/gptpipe/gptpipe/internal/testing/testenv"
)

var (
	checkpoints = flag.String("checkpoints", "", "`folder` that scripts/fixtures/accuracy_checkpoints.py wrote")
	device      = flag.String("device", "", "`device` for TestCheckpoints (default: the first GPU)")
)

// Subtests are named checkpoint/precision/launch/work.
func TestCheckpoints(t *testing.T) {
	name := *device
	if name == "" {
		testenv.GPU(t)
		name = "opencl"
	}
	if *checkpoints == "" {
		t.Skip("the GPU's checkpoints are not given: see -checkpoints")
	}
	files, err := filepath.Glob(filepath.Join(*checkpoints, "*", "answers.json"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no answers.json in the folders of %s", *checkpoints)
	}
	launches := []gpt.Launch{gpt.LaunchAutomatic, gpt.LaunchCoils, gpt.LaunchPortableCoils}
	if !strings.Contains(name, "opencl") {
		launches = launches[:1]
	}
	// Models load and compile side by side, which is most of the time. They run
	// in turn, so that none loses its launch mode to another's load.
	var turn sync.Mutex
	for _, file := range files {
		dir, want := filepath.Dir(file), readAnswers(t, file)
		for _, p := range []gpt.Precision{gpt.F32, gpt.F16, gpt.Int8} {
			for _, launch := range launches {
				t.Run(filepath.Base(dir)+"/"+p.String()+"/"+launch.String(), func(t *testing.T) {
					t.Parallel()
					m := open(t, dir, gpt.Options{Device: name, Weights: p, Launch: launch, KVBytes: 2 << 30, NoPrefixReuse: true})
					turn.Lock()
					defer turn.Unlock()
					defer m.Close()
					checkEveryPath(t, m, want)
				})
			}
		}
	}
}

func checkEveryPath(t *testing.T, m *gpt.Model, want *answers) {
	const steps = 64
	b := boundsFor("", m.Info().Weights)
	t.Run("prefill", func(t *testing.T) {
		checkScore(t, m, gpt.ScoreRequest{Tokens: want.Text.Tokens}, want.Text.LogProbs, b)
	})
	t.Run("single", func(t *testing.T) { checkGreedy(t, m, want.Greedy[:3], steps, false, b) })
	t.Run("few", func(t *testing.T) { checkGreedy(t, m, want.Greedy[len(want.Greedy)-5:], steps, true, b) })
	t.Run("batch", func(t *testing.T) { checkGreedy(t, m, want.Greedy, steps, true, b) })
	if m.Info().Weights == gpt.F32 {
		t.Run("embed", func(t *testing.T) { checkEmbeddings(t, m, want) })
	}
}

// open opens a model for the rest of a test, which a warning fails: a fall-back
// would leave the path that was asked for untested.
func open(t *testing.T, dir string, options gpt.Options) *gpt.Model {
	t.Helper()
	fail := zap.Hooks(func(zapcore.Entry) error { t.Fail(); return nil })
	options.Logger = zaptest.NewLogger(t, zaptest.Level(zap.WarnLevel), zaptest.WrapOptions(fail))
	options.CacheDir = t.TempDir()
	m, err := gpt.Open(t.Context(), dir, &options)
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	for _, stage := range m.Info().Stages {
		t.Logf("%s, %s", stage.Name, stage.Method)
	}
	return m
}
