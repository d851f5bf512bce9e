package profile_test

// These measure the profiler on real hardware, with random weights in the shape
// of GPT-2 small. docs/performance.md and docs/profiling.md have the commands.

import (
	"context"
	"flag"
	"math"
	"os/exec"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gptpipe/gptpipe/gpt"
	"github.com/gptpipe/gptpipe/internal/command/synthetic"
	"github.com/gptpipe/gptpipe/internal/testing/testenv"
	"github.com/gptpipe/gptpipe/profile"
)

var (
	device = flag.String("device", "", "the device that BenchmarkProfile measures")
	launch = flag.String("launch", "auto", "its launch mode")
	tokens = flag.Int("tokens", 128, "tokens in each of its requests")
	smi    = flag.Duration("smi", 0, "compare telemetry with nvidia-smi's for so long")
)

func openGPT2(t testing.TB, device string) *gpt.Model {
	t.Helper()
	options := gpt.Options{Device: device, NoPrefixReuse: true}
	if err := options.Launch.UnmarshalText([]byte(*launch)); err != nil {
		t.Fatal(err)
	}
	checkpoint := must(synthetic.Open("gpt2"))(t)
	defer checkpoint.Close()
	options.CacheDir = t.TempDir()
	m := must(gpt.New(t.Context(), checkpoint, &options))(t)
	t.Cleanup(func() { m.Close() })
	return m
}

// BenchmarkProfile times a request with a profile and without, in turns. It
// reports the median cost of profiling, and the phases and gaps as a share of
// the time that the caller's own clock measured.
func BenchmarkProfile(b *testing.B) {
	m := openGPT2(b, *device)
	want := generate(b, m, *tokens)
	timed := func() float64 {
		start := time.Now()
		if got := generate(b, m, *tokens); !reflect.DeepEqual(got, want) {
			b.Fatalf("got %v, want %v", got, want)
		}
		return time.Since(start).Seconds()
	}

	var plain, cost, accounted, gaps []float64
	for b.Loop() {
		before := timed()
		profiler := must(m.StartProfile(b.Context(), unmeasured()))(b)
		during := timed()
		p := profiler.Stop()
		off := (before + timed()) / 2

		var spans, idle float64
		for _, s := range []profile.Summary{p.Prefill, p.Decode} {
			for _, phase := range s.Phases {
				spans += phase.Mean.Seconds() * float64(phase.Count)
			}
			idle += s.Gaps.Mean.Seconds() * float64(s.Gaps.Count)
		}
		plain, cost = append(plain, off), append(cost, during/off-1)
		accounted, gaps = append(accounted, (spans+idle)/during), append(gaps, idle/during)
	}
	b.Logf("%+v", m.Info().Stages)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1e6*median(plain)/float64(*tokens), "µs/token-off")
	b.ReportMetric(100*median(cost), "%-cost")
	b.ReportMetric(100*median(accounted), "%-accounted")
	b.ReportMetric(100*median(gaps), "%-gaps")
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func TestTelemetryAgreesWithNvidiaSMI(t *testing.T) {
	if *smi == 0 {
		t.Skip("needs an NVIDIA GPU, and a duration such as -smi 10s")
	}
	address := testenv.GPU(t).PCIAddress
	m := openGPT2(t, "opencl")
	work := func(d time.Duration) {
		for start := time.Now(); time.Since(start) < d; {
			generate(t, m, 512)
		}
	}
	work(2 * time.Second) // power is an average over the last second

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	readings := make(chan [][]string)
	go func() {
		var rows [][]string
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			line, err := exec.CommandContext(ctx, "nvidia-smi", "--id="+address, "--format=csv,noheader,nounits",
				"--query-gpu=utilization.gpu,temperature.gpu,power.draw,memory.used").Output()
			if fields := strings.Split(string(line), ","); err == nil && len(fields) == 4 {
				rows = append(rows, fields)
			}
		}
		readings <- rows
	}()
	profiler := must(m.StartProfile(t.Context(), unmeasured()))(t)
	work(*smi)
	p := profiler.Stop()
	stop()
	rows := <-readings
	if len(rows) == 0 || len(p.Telemetry) != 2 {
		t.Fatalf("nvidia-smi answered %d times for %q; the profile has %d devices and says %q", len(rows), address, len(p.Telemetry), p.Notes)
	}

	gpu := p.Telemetry[0]
	t.Logf("%s: %d samples against %d; %.4f J a token; %d spans dropped",
		gpu.Name, len(gpu.Samples), len(rows), gpu.Joules/float64(p.Tokens), p.DroppedSpans)
	for column, counter := range []profile.Counter{profile.Busy, profile.Temperature, profile.Power, profile.Memory} {
		var want float64
		for _, row := range rows {
			want += must(strconv.ParseFloat(strings.TrimSpace(row[column]), 64))(t) / float64(len(rows))
		}
		if counter == profile.Memory {
			want *= 1 << 20
		}
		got := gpu.Counters[counter].Mean
		t.Logf("%s: %.1f, and by nvidia-smi %.1f", counter, got, want)
		if math.Abs(got-want) > 0.05*want {
			t.Errorf("%s differs by more than 5%%", counter)
		}
	}
}
