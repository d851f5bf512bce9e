package pipe

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gptpipe/gptpipe/model"
)

var (
	benchDevices = flag.String("devices", "cpu,cpu", "the stages that BenchmarkStages compares with the first of them alone")
	benchTokens  = flag.Int("tokens", 1024, "length of the text that BenchmarkStages scores")
	benchDepth   = flag.Int("queue-depth", 0, "micro-batches in flight in BenchmarkStages")
	benchTraces  = flag.String("traces", "", "a folder for BenchmarkStages to write traces to")
)

func gpt2Shaped(b *testing.B) *model.Checkpoint {
	return randomModel(b, model.Config{Vocab: 50257, Context: 1024, Width: 768, Heads: 12, Blocks: 12, Inner: 3072})
}

// BenchmarkRepeatedPrefix times the first token of two prompts that share 900
// tokens and then differ in 8.
func BenchmarkRepeatedPrefix(b *testing.B) {
	p, err := Open(gpt2Shaped(b), Config{Device: cpuID})
	if err != nil {
		b.Fatal(err)
	}
	defer p.Close()
	var millis [2][]float64
	for variant := 0; b.Loop(); variant++ {
		for turn := range millis {
			job := generation(variant, 900, 1)
			job.Prompt = append(job.Prompt, prompt(turn, 8)...)
			millis[turn] = append(millis[turn], 1000/tokenRate(b, p, []Job{job}))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(millis[0]), "first-ms")
	b.ReportMetric(median(millis[1]), "again-ms")
	b.ReportMetric(median(millis[0])/median(millis[1]), "speed-up")
}

// BenchmarkStages gives the same work to one device and to stages, by turns, and
// reports the median rates. Each "cpu" has one thread; POCL_DEVICES="basic basic"
// gives two OpenCL devices of one core.
func BenchmarkStages(b *testing.B) {
	checkpoint := gpt2Shaped(b)
	first, _, _ := strings.Cut(*benchDevices, ",")
	var pipes []*Pipe
	for _, devices := range []string{first, *benchDevices} {
		p, err := Open(checkpoint, Config{Device: devices, Threads: 1, QueueDepth: *benchDepth, MaxRunning: 32, NoPrefixReuse: true})
		if err != nil {
			b.Fatal(err)
		}
		defer p.Close()
		pipes = append(pipes, p)
	}
	for _, work := range []struct {
		name string
		jobs []Job
	}{
		{"score", []Job{{Prompt: prompt(0, *benchTokens), ScoreFrom: 1}}},
		{"batch", slices.Repeat([]Job{generation(0, 1, 24)}, 32)},
		{"stream", []Job{generation(0, 1, 24)}},
	} {
		b.Run(work.name, func(b *testing.B) {
			rates := make([][]float64, len(pipes))
			tokenRate(b, pipes[0], work.jobs) // warms up
			tokenRate(b, pipes[1], work.jobs)
			for b.Loop() {
				for i, p := range pipes {
					rates[i] = append(rates[i], tokenRate(b, p, work.jobs))
				}
			}
			one, staged := median(rates[0]), median(rates[1])
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(one, "one-tok/s")
			b.ReportMetric(staged, "stages-tok/s")
			b.ReportMetric(staged/one, "speed-up")
			showOverlap(b, pipes[1], work.name, work.jobs)
		})
	}
}

// showOverlap profiles the work once more, and reports the share of the time in
// which each stage was idle.
func showOverlap(b *testing.B, p *Pipe, name string, jobs []Job) {
	profiler, err := p.StartProfile(b.Context(), &ProfileOptions{Telemetry: "off", Bandwidth: 1})
	if err != nil {
		b.Fatal(err)
	}
	tokenRate(b, p, jobs)
	result := profiler.Stop()
	summary := result.Decode
	if jobs[0].Samples == 0 {
		summary = result.Prefill
	}
	for stage, busy := range summary.StageBusy {
		b.ReportMetric(100*(1-busy), fmt.Sprintf("stage%d-idle-%%", stage))
	}
	if *benchTraces != "" {
		var trace bytes.Buffer
		if err := errors.Join(result.WriteTrace(&trace), os.WriteFile(filepath.Join(*benchTraces, name+".json"), trace.Bytes(), 0o644)); err != nil {
			b.Fatal(err)
		}
	}
}

func tokenRate(b *testing.B, p *Pipe, jobs []Job) float64 {
	began, tokens := time.Now(), 0
	var streams []*Stream
	for _, job := range jobs {
		streams = append(streams, mustRun(b, p, job))
	}
	for _, s := range streams {
		out, err := drain(s)
		if err != nil {
			b.Fatal(err)
		}
		tokens += len(out.Scores) + len(out.Tokens)
	}
	return float64(tokens) / time.Since(began).Seconds()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
