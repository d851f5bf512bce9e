package tune

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/backend/knownanswer"
)

// The test binary is also the children, and a tuner that is to be killed.
func TestMain(m *testing.M) {
	var err error
	switch {
	case len(os.Args) == 4 && os.Args[1] == "fake-child":
		d := &fakeDevice{folder: os.Args[2], behaviour: os.Args[3]}
		err = serve(os.Stdin, os.Stdout, d.open, d.handle)
	case len(os.Args) == 3 && os.Args[1] == "fake-tuner":
		_, err = runFake(context.Background(), killableTuner(os.Args[2]))
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// A fakeDevice makes up times from a candidate's settings, and misbehaves as its
// behaviour says. It logs what it is asked to do.
type fakeDevice struct {
	folder, behaviour string
	setup
}

func (d *fakeDevice) log(event string) error {
	file, err := os.OpenFile(filepath.Join(d.folder, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, event, d.Device, FormatSettings(d.Settings))
	return errors.Join(err, file.Close())
}

func (d *fakeDevice) is(behaviour string, tileRows int) bool {
	return d.behaviour == behaviour && d.Settings["tile_rows"] == tileRows
}

func (d *fakeDevice) open(s setup) error {
	d.setup = s
	fmt.Print("a driver's chatter, with no end of line")
	if d.is("faults", 2) {
		return errors.New("no room\nin local memory")
	}
	return d.log("open")
}

// handle is fastest at the highest value of each setting, but for the faulty ones.
func (d *fakeDevice) handle(req request) (reply, error) {
	settings, err := d.Settings.Complete(d.Key)
	if err != nil {
		return reply{}, err
	}
	microseconds, logProb, searching := 1000.0, float32(-1), req.Rounds == timedRounds
	if d.Key.Path != tuning.Serial {
		microseconds *= 10 // there are more settings to gain by
	}
	for _, gene := range newSpace(d.Key, req.Workload).genes {
		microseconds -= 50 * float64(slices.Index(gene.Values, settings[gene.Name]))
	}
	switch own := req.Workload == tuning.Prefill; {
	case d.behaviour == "broken", d.is("faults", 6), d.is("faults", 192) && !own:
		microseconds, logProb = 1, -2
	case d.is("faults", 12):
		panic("illegal address")
	case d.is("faults", 24):
		time.Sleep(time.Hour)
	case d.behaviour == "reversed": // as other kernels might be: all slower, and best at the lowest values
		microseconds = 3000 - microseconds
	case d.behaviour == "lucky" && !searching:
		microseconds = 1000
	case d.is("selfish", 192) && !own:
		microseconds *= 1.1
	case d.behaviour == "stall" && searching:
		if _, err := os.Stat(filepath.Join(d.folder, "go on")); err != nil && len(events(d.folder, "time")) == 9 {
			_ = d.log("stall")
			time.Sleep(time.Hour)
		}
	}
	if searching {
		err = d.log("time")
	}
	return reply{Microseconds: slices.Repeat([]float64{microseconds}, req.Rounds), Answers: []knownanswer.Answer{{Want: backend.WantScore, LogProb: logProb}}}, err
}

// events returns the rest of each logged line of a kind.
func events(folder, kind string) (all []string) {
	log, _ := os.ReadFile(filepath.Join(folder, "log"))
	for line := range strings.Lines(string(log)) {
		if rest, ok := strings.CutPrefix(line, kind+" "); ok {
			all = append(all, strings.TrimSpace(rest))
		}
	}
	return all
}

// fakeTuner tunes prefill, whose only setting is tile_rows, and keeps all its
// files in a folder.
func fakeTuner(folder, behaviour string) *tuner {
	return &tuner{
		Options: Options{
			Workloads: []tuning.Workload{tuning.Prefill}, Genetics: DefaultGenetics(), Budget: time.Hour, Timeout: time.Minute,
			Out: filepath.Join(folder, "out"), CacheDir: filepath.Join(folder, "cache"),
			Command: []string{os.Args[0], "fake-child", folder, behaviour}, Logger: zap.NewNop(), Progress: func(Progress) {},
		},
		setup:   setup{Key: tuning.Key{Device: "<fake> & \x00", Path: tuning.Serial}},
		devices: []device{{id: "a", lockFile: filepath.Join(folder, "a.lock"), parallel: 3}},
	}
}

// killableTuner stalls in its second generation, until the file "go on" exists.
func killableTuner(folder string) *tuner {
	t := fakeTuner(folder, "stall")
	t.Workloads, t.Population, t.New, t.Generations = []tuning.Workload{tuning.Decode}, 5, 1, 3
	return t
}

func runFake(ctx context.Context, t *tuner) (outcomes []Outcome, err error) {
	t.Finished = func(o Outcome) error {
		outcomes = append(outcomes, o)
		return nil
	}
	err = t.run(ctx, time.Now(), func() (knownanswer.Reference, error) { return knownanswer.Reference{{}: {LogProb: -1}}, nil })
	return outcomes, err
}
