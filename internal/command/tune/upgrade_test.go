package tune

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// upgraded returns a tuner that resumes a folder's search with other kernels, and
// logs to a folder of its own.
func upgraded(t *testing.T, folder, behaviour, kernels string) (next *tuner, logFolder string) {
	logFolder = t.TempDir()
	next, old := fakeTuner(logFolder, behaviour), fakeTuner(folder, "")
	next.Out, next.CacheDir, next.Resume, next.setup.Key.Kernels = old.Out, old.CacheDir, true, kernels
	return next, logFolder
}

func TestStaleTimesAreNeverRankedWithNewOnes(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	old := finish(t, fakeTuner(folder, "plain"))
	oldPlot, err := os.ReadFile(old.Plot)
	if err != nil || old.Settings["tile_rows"] != 192 {
		t.Fatalf("%+v, error %v", old, err)
	}

	// Every old time is now lower than every new one, and the old winner is the slowest.
	tuner, _ := upgraded(t, folder, "reversed", "b")
	o := finish(t, tuner)
	if o.Settings["tile_rows"] != 2 || o.DefaultMicroseconds != 2200 || o.BestMicroseconds != 2000 || o.Generations != 2 || o.Evaluated != 14 {
		t.Errorf("outcome %+v", o)
	}
	if saved := inForce(tuner); saved.Stale || saved.Settings["tile_rows"] != 2 {
		t.Errorf("%+v is in force", saved)
	}
	if kept, err := os.ReadFile(filepath.Join(tuner.Out, "prefill-001.svg")); err != nil || !slices.Equal(kept, oldPlot) {
		t.Errorf("the plot of the old times is lost; error %v", err)
	}

	again, log := upgraded(t, folder, "reversed", "b")
	if o := finish(t, again); o.Evaluated != 14 || len(events(log, "time")) != 0 {
		t.Errorf("resuming with the same kernels timed %q", events(log, "time"))
	}
}

func TestAtALimitOnlyTheBestAndTheUntimedAreCarriedOver(t *testing.T) {
	t.Parallel()
	first := fakeTuner(t.TempDir(), "")
	j := &journal{folder: first.Out, key: first.setup.Key, workload: tuning.Prefill, history: history{{
		{Settings: tuning.Settings{"tile_rows": 2}, Microseconds: 9},
		{Settings: tuning.Settings{"tile_rows": 6}, Microseconds: 3},
		{Settings: tuning.Settings{"tile_rows": 7}, Microseconds: 1}, // no longer fits
		{Settings: tuning.Settings{"tile_rows": 12}, Failure: Crash},
		{Settings: tuning.Settings{"tile_rows": 24}, Microseconds: 2},
		{Settings: tuning.Settings{"tile_rows": 48}, Microseconds: 4},
		{Settings: tuning.Settings{"tile_rows": 96}},
	}}}
	if err := j.save(j.history[0][0]); err != nil {
		t.Fatal(err)
	}
	for i, want := range [][]string{
		{"a tile_rows=48", "a tile_rows=24", "a tile_rows=6", "a tile_rows=96"},
		{"a tile_rows=48", "a tile_rows=96", "a tile_rows=24"}, // the best by the second kernels' times
	} {
		tuner, log := upgraded(t, filepath.Dir(first.Out), "plain", string(rune('b'+i)))
		tuner.Parents, tuner.Budget = 1, 0
		if o := finish(t, tuner); !slices.Equal(events(log, "time"), want) || o.Settings["tile_rows"] != 96 || o.Failed() != 1 {
			t.Errorf("upgrade %d timed %q, want %q; outcome %+v", i+1, events(log, "time"), want, o)
		}
	}
}

func TestAStaleTuningIsSavedAgainOnlyIfItIsRight(t *testing.T) {
	t.Parallel()
	// With these faults, 192 rows are right for prefill and wrong for the other workloads.
	for tileRows, want := range map[int]string{96: "rows_at_once=4,tile_rows=96", 192: "rows_at_once=4"} {
		tuner := fakeTuner(t.TempDir(), "faults")
		tuner.Workloads = []tuning.Workload{tuning.Batch}
		if _, err := tuning.Save(tuning.Result{Key: tuner.setup.Key, Settings: tuning.Settings{"tile_rows": tileRows}}, tuner.CacheDir); err != nil {
			t.Fatal(err)
		}
		tuner.setup.Key.Driver = "newer"
		finish(t, tuner)
		if saved := inForce(tuner); saved.Stale || FormatSettings(saved.Settings) != want {
			t.Errorf("from %d rows, %+v is in force; want %s", tileRows, saved, want)
		}
	}
}
