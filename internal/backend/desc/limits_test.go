package desc

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

func TestDefaultsShrinkToAKernelsLimit(t *testing.T) {
	s := newStart(t, deviceOfKind(t, "cpu"), twoBlocks, backend.Config{Slots: 2})
	s.options.testHooks.path = tuning.Portable
	limit, largest := 0, 0
	s.options.testHooks.launched = func(k *kernel) { largest = max(largest, k.group) }
	s.options.testHooks.kernelLimit = func(name string) int {
		if name == "coil_down" {
			return limit
		}
		return 1024
	}
	limit = 48
	if o := s.open(); o.err != nil || o.passes != 1 || o.warnings != 0 || largest != 32 {
		t.Errorf("groups of up to %d items ran: %v", largest, o)
	}
	limit = 16
	if o := s.open(); !errors.Is(o.err, backend.ErrNoDevice) {
		t.Errorf("with a limit that no settings meet: %v", o)
	}
}

func TestCyclesAreSizedFromTheMeasuredRate(t *testing.T) {
	for name, c := range map[string]struct {
		row         time.Duration
		slots, rows int
	}{
		"fast":                 {time.Microsecond, 8, 8 * 64},
		"slow":                 {3 * time.Millisecond, 8, 128},
		"very slow":            {time.Second, 8, 16},
		"a row for every slot": {time.Second, 20, 20},
	} {
		s := newStart(t, deviceOfKind(t, "cpu"), twoBlocks, backend.Config{Slots: c.slots})
		var longest time.Duration
		s.options.testHooks.cycleTime = func(rows int) time.Duration {
			longest = max(longest, time.Duration(rows)*c.row)
			return time.Duration(rows) * c.row
		}
		if o := s.open(); o.err != nil || o.Rows != c.rows || o.Chunk > o.Rows || longest > max(longestCycle, leastCycleRows*c.row) {
			t.Errorf("%s: a cycle of %v was timed; %v", name, longest, o)
		}
		longest = 0
		if o := s.open(); o.Rows != c.rows || longest != 0 {
			t.Errorf("%s: the rate was not remembered: %v", name, o)
		}
	}
}

func TestApplesClockIsPutRight(t *testing.T) {
	for _, speed := range []float64{1, 3.0 / 125} {
		device := deviceOfKind(t, "cpu")
		apple, platform := *device.cl, *device.cl.Platform
		platform.Name, apple.Platform, device.cl = "Apple", &platform, &apple
		options := Options{Settings: tuning.Settings{}, testHooks: testHooks{clockSpeed: speed}}
		b, err := New(device, random(t, twoBlocks), backend.Config{Slots: 2, Logger: zap.NewNop()}, options)
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		c := backend.Cycle{Runs: []backend.Run{{Tokens: []int32{1}, Pages: []int32{0}}}, Picks: []backend.Pick{{Want: backend.WantHidden}}}
		c.Profile = true
		if err := errors.Join(b.Submit(&c), b.Wait(&c)); err != nil {
			t.Fatal(err)
		}
		truth, err := b.spare[0].timeline.marks[1].event.Times()
		if off := c.Spans[1].End.Sub(c.Spans[1].Queued) - (truth.End - truth.Queued); err != nil || off.Abs() > time.Microsecond {
			t.Errorf("on a clock of speed %g a span of %v is off by %v (%v)", speed, truth.End-truth.Queued, off, err)
		}
	}
}

// The driver either lacks the sub-groups that it lists, or sums wrongly with them.
func TestFaultySubGroupsAreDoneWithout(t *testing.T) {
	s := newStart(t, deviceOfKind(t, "cpu"), twoBlocks, backend.Config{Slots: 2})
	boasting, platform := *s.device.cl, *s.device.cl.Platform
	platform.Name, boasting.Platform, s.options.CacheDir = "made up", &platform, ""
	boasting.Extensions, s.device.cl = []string{"cl_intel_subgroups"}, &boasting
	s.options.testHooks.path = tuning.Portable
	s.options.testHooks.damageSource = func(source string) string {
		if !strings.Contains(source, "#define SUB_GROUPS") {
			return source
		}
		return strings.Replace(source, "sub_group_reduce_add(v.y)", "v.y", 1)
	}
	if o := s.open(); o.err != nil || o.warnings != 1 || o.checks == 0 {
		t.Error(o)
	}
}

func TestProgramsAreCachedUnlessTheDriverIsPoCL(t *testing.T) {
	s := newStart(t, deviceOfKind(t, "cpu"), twoBlocks, backend.Config{Slots: 2})
	s.options.Settings = tuning.Settings{}
	o := s.open()
	binaries, _ := filepath.Glob(filepath.Join(s.options.CacheDir, "*.clbin"))
	if o.err != nil || (len(binaries) == 0) != strings.Contains(s.device.cl.Platform.Version, "PoCL") {
		t.Errorf("%s left %d binaries: %v", s.device.cl.Platform.Version, len(binaries), o)
	}
	s.options.Settings = nil
	if o := s.open(); o.err != nil || o.checks != 1 {
		t.Errorf("from the cache: %v", o)
	}
}
