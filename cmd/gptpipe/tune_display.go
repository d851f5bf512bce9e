package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/schollz/progressbar/v3"

	"github.com/gptpipe/gptpipe/internal/command/tune"
)

// tuneDisplay logs a line for each generation, and on a terminal keeps a bar for
// the one in progress.
type tuneDisplay struct {
	*app
	bar *progressbar.ProgressBar
}

func (d *tuneDisplay) progress(p tune.Progress) {
	line := p.Note
	if line == "" {
		line = fmt.Sprintf("%s, generation %d: best %.1f µs", p.Workload, p.Generation, p.BestMicroseconds)
		if p.BestMicroseconds == 0 {
			line = fmt.Sprintf("%s, generation %d: all have failed", p.Workload, p.Generation)
		}
	}
	switch {
	case p.Done == p.Size:
		d.clear()
		fmt.Fprintln(d.stderr, printable(line))
	case isTerminal(d.stderr):
		if d.bar == nil {
			d.bar = progressbar.NewOptions(p.Size, progressbar.OptionSetWriter(d.stderr), progressbar.OptionSetWidth(14),
				progressbar.OptionShowCount(), progressbar.OptionSetPredictTime(false))
		}
		d.bar.Describe(line)
		_ = d.bar.Set(p.Done) // a bar that cannot be drawn is no reason to stop
	}
}

func (d *tuneDisplay) clear() {
	if d.bar != nil {
		_ = d.bar.Clear()
		d.bar = nil
	}
}

func (d *tuneDisplay) finished(o tune.Outcome) error {
	d.clear()
	if d.json {
		failures := make(map[tune.Failure]int)
		for kind, reasons := range o.Failures {
			failures[kind] = len(reasons)
		}
		return d.printJSON(map[string]any{
			"workload": o.Workload, "default_us": o.DefaultMicroseconds, "best_us": o.BestMicroseconds,
			"evaluated": o.Evaluated, "failed": o.Failed(), "failures": failures, "generations": o.Generations,
			"settings": o.Settings, "saved": o.Saved,
		})
	}
	var text strings.Builder
	if o.Rejection == "" {
		fmt.Fprintf(&text, "%s: %.1f µs a cycle, from %.1f by default: %.2f times as fast\n  %s\n",
			o.Workload, o.BestMicroseconds, o.DefaultMicroseconds, o.DefaultMicroseconds/o.BestMicroseconds, tune.FormatSettings(o.Settings))
	} else {
		fmt.Fprintf(&text, "%s: %.1f µs a cycle by default, which stays: %s\n", o.Workload, o.DefaultMicroseconds, o.Rejection)
	}
	fmt.Fprintf(&text, "  generations: %d, candidates: %d, failed: %d\n", o.Generations, o.Evaluated, o.Failed())
	for _, kind := range slices.Sorted(maps.Keys(o.Failures)) {
		fmt.Fprintf(&text, "    %d × %s, such as: %.160s\n", len(o.Failures[kind]), kind, printable(o.Failures[kind][0]))
	}
	fmt.Fprintf(&text, "  plot: %s\n", printable(o.Plot))
	if o.Saved != "" {
		fmt.Fprintf(&text, "  saved: %s\n", printable(o.Saved))
	}
	_, err := io.WriteString(d.stdout, text.String())
	return err
}
