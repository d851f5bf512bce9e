package profile

import (
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"
)

// WriteTable writes the statistics for a person to read: each coil with its
// phases, then the whole cycles, the telemetry, and last what bounds the run.
// The layout may change.
func (p *Profile) WriteTable(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "%s, on %s\n%s, %d tokens", printable(p.Model), p.devices(), brief(p.Duration), p.Tokens)
	if p.Bandwidth > 0 {
		fmt.Fprintf(&b, "; the device reads %.1f GB/s", p.Bandwidth/1e9)
	}
	b.WriteString("\n")

	workloads := p.workloads()
	for _, w := range workloads {
		p.tabulateCoils(&b, w)
	}
	for _, w := range workloads {
		p.tabulateCycle(&b, w)
	}
	for i := range p.Telemetry {
		p.tabulateTelemetry(&b, &p.Telemetry[i])
	}

	b.WriteString("\n")
	if len(p.Telemetry) > 0 {
		b.WriteString("Telemetry counters average over far longer than a kernel: up to a second.\n")
	}
	for _, note := range append([]string{p.dropped()}, p.Notes...) {
		if note != "" {
			b.WriteString(printable(note) + "\n")
		}
	}
	for _, w := range workloads {
		b.WriteString(w.verdict() + "\n")
	}
	if len(workloads) == 0 {
		b.WriteString("No cycle ran.\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func (p *Profile) tabulateCoils(b *strings.Builder, w workload) {
	g := statGrid(w.name + " by coil")
	for _, coil := range w.Coils {
		g = append(g, p.statRow(fmt.Sprintf("coil %d", coil.Block), coil.Total))
		for _, phase := range coil.Phases {
			g = append(g, p.statRow("  "+string(phase.Phase), phase))
		}
	}
	g.write(b)
}

func (p *Profile) tabulateCycle(b *strings.Builder, w workload) {
	g := statGrid(w.name + ", all coils")
	for _, phase := range w.Phases {
		g = append(g, p.statRow(string(phase.Phase), phase))
	}
	g = append(g, p.statRow("gaps", w.Gaps), p.statRow("cycle (wall clock)", w.Wall))
	g.write(b)

	fmt.Fprintf(b, "Phases and gaps add up to %.1f%% of the wall clock. Rows in a cycle: %.1f.", 100*w.Accounted(), w.Rows)
	if w.Wall.Launches > 0 {
		fmt.Fprintf(b, " OpenCL commands: %.1f.", w.Wall.Launches)
	}
	b.WriteString("\n")
	if w.Wall.Launches > float64(len(w.Coils)) && w.Gaps.Share > 0.2 {
		b.WriteString("Timing each launch widens the gaps, so this cycle may be much faster without a profile.\n")
	}
	if len(w.StageBusy) > 1 {
		for i, busy := range w.StageBusy {
			fmt.Fprintf(b, "Stage %d is idle for %.1f%% of it.\n", i, 100*max(0, 1-busy))
		}
	}
}

func statGrid(title string) grid {
	return grid{{title, "count", "mean µs", "median", "p99", "share", "MB", "GB/s", "of read", "to submit", "to start"}}
}

func (p *Profile) statRow(name string, s Stat) []string {
	us := func(d time.Duration) string { return fmt.Sprintf("%.1f", microseconds(d)) }
	var megabytes, rate, ofBandwidth, submit, start string
	if s.Bytes > 0 {
		megabytes = fmt.Sprintf("%.2f", s.Bytes/1e6)
	}
	if r := s.BytesPerSecond(); r > 0 {
		rate = fmt.Sprintf("%.1f", r/1e9)
		if p.Bandwidth > 0 {
			ofBandwidth = fmt.Sprintf("%.0f%%", 100*r/p.Bandwidth)
		}
	}
	if s.Launches > 0 {
		submit, start = us(s.SubmitDelay), us(s.StartDelay)
	}
	share := fmt.Sprintf("%.1f%%", 100*s.Share)
	return []string{name, fmt.Sprint(s.Count), us(s.Mean), us(s.Median), us(s.P99), share, megabytes, rate, ofBandwidth, submit, start}
}

func (p *Profile) tabulateTelemetry(b *strings.Builder, t *Telemetry) {
	header := []string{"Telemetry of " + t.describe(), "samples"}
	for _, label := range counterLabels() {
		header = append(header, label.name+" "+label.unit)
	}
	g := grid{header}
	add := func(name, samples string, values map[Counter]float64) {
		row := []string{name, samples}
		for _, label := range counterLabels() {
			var cell string
			if value, ok := values[label.counter]; ok {
				cell = fmt.Sprintf("%.1f", value/label.perUnit)
			}
			row = append(row, cell)
		}
		g = append(g, row)
	}

	var samples int64
	for _, a := range t.During {
		add("  in "+during(a.Phase, a.Prefill), fmt.Sprint(a.Samples), a.Means)
		samples += a.Samples
	}
	means, peaks := map[Counter]float64{}, map[Counter]float64{}
	for counter, spread := range t.Counters {
		means[counter], peaks[counter] = spread.Mean, spread.Max
	}
	add("mean", fmt.Sprint(samples), means)
	add("highest", "", peaks)
	g.write(b)

	if _, known := t.Counters[Power]; known && p.Tokens > 0 {
		fmt.Fprintf(b, "%.3g J a token, of %.1f J in all.\n", t.Joules/float64(p.Tokens), t.Joules)
	}
}

// A grid is a row of headings and rows of cells.
type grid [][]string

// write aligns the first column to the left and the others to the right. It
// leaves out a column that has nothing under its heading.
func (g grid) write(b *strings.Builder) {
	widths, used := make([]int, len(g[0])), make([]bool, len(g[0]))
	for i, row := range g {
		for column, cell := range row {
			widths[column] = max(widths[column], utf8.RuneCountInString(cell))
			used[column] = used[column] || i > 0 && cell != ""
		}
	}
	b.WriteString("\n")
	for _, row := range g {
		line := fmt.Sprintf("%-*s", widths[0], row[0])
		for column := 1; column < len(row); column++ {
			if used[column] {
				line += fmt.Sprintf("  %*s", widths[column], row[column])
			}
		}
		b.WriteString(strings.TrimRight(line, " ") + "\n")
	}
}
