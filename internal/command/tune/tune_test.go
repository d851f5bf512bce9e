package tune

import (
	"context"
	"encoding/xml"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/model"
)

func finish(t *testing.T, tuner *tuner) Outcome {
	t.Helper()
	outcomes, err := runFake(t.Context(), tuner)
	if err != nil || len(outcomes) != len(tuner.Workloads) {
		t.Fatalf("%d outcomes, error %v", len(outcomes), err)
	}
	return outcomes[len(outcomes)-1]
}

func inForce(tuner *tuner) tuning.Choice {
	return tuning.Lookup(tuner.setup.Key, tuner.CacheDir, zap.NewNop())[0]
}

func readJournal(t *testing.T, tuner *tuner) *journal {
	t.Helper()
	j, err := openJournal(tuner.Out, tuner.setup.Key, tuner.Workloads[0])
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func TestNoBadCandidateWins(t *testing.T) {
	t.Parallel()
	tuner := fakeTuner(t.TempDir(), "faults")
	tuner.Timeout = 4 * time.Second
	o := finish(t, tuner)
	if saved := inForce(tuner); o.Settings["tile_rows"] != 96 || saved.Settings["tile_rows"] != 96 || saved.Source != tuning.FromUser {
		t.Errorf("the winner is %v, and %+v is in force", o.Settings, saved)
	}
	if o.Evaluated != 7 || o.Failed() != 5 || o.DefaultMicroseconds != 800 || o.BestMicroseconds != 750 {
		t.Errorf("outcome %+v", o)
	}
	j := readJournal(t, tuner)
	for tileRows, want := range map[int]fault{
		2:   {BuildError, "no room in local memory"},
		6:   {WrongResult, "prefill is off by 1"},
		12:  {Crash, "illegal address"},
		24:  {Hang, "prefill ran past the time-out of 4s"},
		192: {WrongResult, "decode is off by 1"}, // found only when it is about to win
	} {
		got := j.find(tuning.Settings{"tile_rows": tileRows})
		if got.Failure != want.kind || !strings.Contains(got.Reason, want.reason) || slices.Index(j.ranked(), got) < 2 {
			t.Errorf("recorded %+v; want %v, ranked after the two that work", got, want)
		}
	}
	picture, err := os.ReadFile(o.Plot)
	var svg struct {
		Dots []struct{} `xml:"circle"`
	}
	if err := errors.Join(err, xml.Unmarshal(picture, &svg)); err != nil || len(svg.Dots) == 0 {
		t.Errorf("the plot has %d dots, error %v", len(svg.Dots), err)
	}
}

func TestAWinnerMustDeserveIt(t *testing.T) {
	t.Parallel()
	lucky := fakeTuner(t.TempDir(), "lucky")
	if o := finish(t, lucky); o.Rejection == "" || o.BestMicroseconds != o.DefaultMicroseconds || inForce(lucky).Source != tuning.FromDefault {
		t.Errorf("a gain that does not repeat gave %+v", o)
	}
	if o := finish(t, fakeTuner(t.TempDir(), "selfish")); o.Settings["tile_rows"] != 96 {
		t.Errorf("with a fastest candidate that slows decode, the winner is %v", o.Settings)
	}
	if _, err := runFake(t.Context(), fakeTuner(t.TempDir(), "broken")); err == nil || !strings.Contains(err.Error(), "default settings fail") {
		t.Errorf("wrong defaults gave %v", err)
	}
}

func TestEarlierResults(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, behaviour, want string
		settings              tuning.Settings
	}{
		{"other workloads' are kept", "plain", "rows_at_once=4,tile_rows=192", tuning.Settings{"rows_at_once": 4}},
		{"a good one outlasts a noisy search", "lucky", "tile_rows=96", tuning.Settings{"tile_rows": 96}},
		{"one that is slower than the default goes", "lucky", "tile_rows=48", tuning.Settings{"tile_rows": 2}},
	} {
		tuner := fakeTuner(t.TempDir(), test.behaviour)
		if _, err := tuning.Save(tuning.Result{Key: tuner.setup.Key, Settings: test.settings}, tuner.CacheDir); err != nil {
			t.Fatal(err)
		}
		if finish(t, tuner); FormatSettings(inForce(tuner).Settings) != test.want {
			t.Errorf("%s: %v is in force", test.name, inForce(tuner).Settings)
		}
	}
}

func TestAStoppedSearchGoesOnAsIfItHadNotBeen(t *testing.T) {
	t.Parallel()
	goOn := func(t *testing.T, folder string) {
		if err := os.WriteFile(filepath.Join(folder, "go on"), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	whole := t.TempDir()
	goOn(t, whole)
	want := finish(t, killableTuner(whole))

	for name, start := range map[string]func(t *testing.T, folder string) (stop func()){
		"killed": func(t *testing.T, folder string) func() {
			process := exec.Command(os.Args[0], "fake-tuner", folder)
			if err := process.Start(); err != nil {
				t.Fatal(err)
			}
			return func() { _, _ = process.Process.Kill(), process.Wait() }
		},
		"interrupted": func(t *testing.T, folder string) func() {
			ctx, interrupt := context.WithCancel(t.Context())
			ended := make(chan error)
			go func() {
				_, err := runFake(ctx, killableTuner(folder))
				ended <- err
			}()
			return func() {
				interrupt()
				if err := <-ended; !errors.Is(err, context.Canceled) {
					t.Errorf("error %v", err)
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			stop := start(t, folder)
			for deadline := time.Now().Add(time.Minute); len(events(folder, "stall")) == 0 && time.Now().Before(deadline); {
				time.Sleep(10 * time.Millisecond)
			}
			stop()
			if kept := readJournal(t, killableTuner(folder)).ranked(); len(kept) != 9 {
				t.Fatalf("%d of 9 results were kept", len(kept))
			}

			goOn(t, folder)
			if _, err := runFake(t.Context(), killableTuner(folder)); !errors.Is(err, model.ErrInvalid) {
				t.Errorf("a new search in the same folder gave %v", err)
			}
			resumed := killableTuner(folder)
			resumed.Resume = true
			got := finish(t, resumed)
			if a, b := events(folder, "time"), events(whole, "time"); !slices.Equal(a, b) || len(a) != 18 {
				t.Errorf("it timed\n%q\nand a whole search\n%q", a, b)
			}
			if FormatSettings(got.Settings) != FormatSettings(want.Settings) || got.Evaluated != 18 || got.Failed() != 0 {
				t.Errorf("outcome %+v, want %+v", got, want)
			}
		})
	}
}

func TestResumeRefusesWhatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	finish(t, fakeTuner(folder, "plain"))
	file := filepath.Join(folder, "out", "prefill-001.yaml")
	good, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for old, changed := range map[string]string{
		"version: 1": "version: 2", "blocks: 0": "blocks: 1", "tile_rows: 48": "tile_rows: 47",
		"tile_rows: 96": "tile_rows: 96, colour: 1", "candidates:": "candidates: [",
	} {
		bad := strings.Replace(string(good), old, changed, 1)
		if err := os.WriteFile(file, []byte(bad), 0o600); err != nil {
			t.Fatal(err)
		}
		tuner := fakeTuner(folder, "plain")
		tuner.Resume = true
		_, err := runFake(t.Context(), tuner)
		if after, _ := os.ReadFile(file); err == nil || !strings.Contains(err.Error(), "another folder") || string(after) != bad {
			t.Errorf("%s: error %v", changed, err)
		}
	}
}

func TestTheFirstGenerationFinishesWithNoBudget(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	for run, want := range []int{1, 2} {
		tuner := fakeTuner(folder, "plain")
		tuner.Workloads, tuner.Population, tuner.New, tuner.From = []tuning.Workload{tuning.Decode}, 4, 0, tuning.Settings{"vector": 8}
		tuner.Out, tuner.Resume, tuner.Budget, tuner.Generations = "", true, time.Duration(run)*time.Hour, 2
		if o := finish(t, tuner); o.Generations != want || o.Evaluated != 4*want || len(events(folder, "time")) < 4*want {
			t.Errorf("run %d: %+v", run, o)
		}
		if first := readJournal(t, tuner).history[0][0]; first.Settings["vector"] != 8 {
			t.Errorf("it started from %v", first.Settings)
		}
	}
}

func TestABusyDeviceIsLeftAloneWhileAnotherSharesTheWork(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	tuner := fakeTuner(folder, "plain")
	busy := device{id: "b", lockFile: filepath.Join(folder, "b.lock"), parallel: 3}
	tuner.devices = append(tuner.devices, busy)
	unlock, err := busy.lock(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	onBusy := func(event string) bool { return strings.HasPrefix(event, "b ") }
	waited, done := false, 0
	tuner.Progress = func(p Progress) {
		waited, done = waited || strings.Contains(p.Note, "waiting"), max(done, p.Done)
		if waited && done >= 4 && unlock != nil {
			if slices.ContainsFunc(events(folder, "open"), onBusy) {
				t.Error("a candidate ran on the locked device")
			}
			unlock()
			unlock = nil
		}
	}
	if o := finish(t, tuner); o.Evaluated != 7 || len(events(folder, "time")) != 7 || !slices.ContainsFunc(events(folder, "time"), onBusy) {
		t.Errorf("timed %q", events(folder, "time"))
	}
}

func TestChooseDevices(t *testing.T) {
	all := []desc.Device{
		{ID: "opencl:0", Name: "X", Kind: "gpu"}, {ID: "opencl:1", Name: "X", Kind: "gpu"},
		{ID: "opencl:2", Name: "Y", Kind: "cpu"}, {ID: "opencl:3", Name: "Y", Kind: "cpu"},
	}
	for _, test := range []struct {
		among, want []desc.Device
		names       string
		err         error
	}{
		{all, all[:2], "", nil},
		{all[2:], all[2:3], "", nil},
		{all, all[:1], "opencl opencl:0", nil},
		{all, all[2:], "opencl:2 opencl:3", nil},
		{all, nil, "opencl:0 opencl:2", model.ErrInvalid},
		{all, nil, "opencl:9", backend.ErrNoDevice},
	} {
		if got, err := chooseDevices(test.among, strings.Fields(test.names)); !errors.Is(err, test.err) || !slices.Equal(got, test.want) {
			t.Errorf("%q gives %v, error %v", test.names, got, err)
		}
	}
}
