package main

import (
	"fmt"
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
)

const (
	barDelay    = 300 * time.Millisecond // keeps work that ends soon from flashing a bar
	barInterval = 100 * time.Millisecond
)

// A bar shows progress through some bytes, on a terminal only.
type bar struct {
	stderr io.Writer // nil if nothing is to be shown
	label  string
	total  int64 // -1 if unknown

	start, next time.Time // of the first report, and of the next drawing
	first, done int64     // a resumed download starts above zero
	shown       *progressbar.ProgressBar
}

func newBar(stderr io.Writer, label string, total int64) *bar {
	if !isTerminal(stderr) || total == 0 {
		return &bar{}
	}
	return &bar{stderr: stderr, label: label, total: total}
}

func (b *bar) set(done int64) {
	if b.stderr == nil {
		return
	}
	now := time.Now()
	if b.start.IsZero() {
		b.start, b.first, b.next = now, done, now.Add(barDelay)
	}
	if b.done = done; now.After(b.next) {
		b.next = now.Add(barInterval)
		b.draw()
	}
}

// draw ignores errors: a bar that cannot be drawn is no reason to stop.
func (b *bar) draw() {
	if b.shown == nil {
		b.shown = progressbar.NewOptions64(b.total,
			progressbar.OptionSetWriter(b.stderr),
			progressbar.OptionSetWidth(14),
			progressbar.OptionSetPredictTime(false), // it would count what was resumed as speed
			progressbar.OptionSetElapsedTime(false),
			progressbar.OptionSetSpinnerChangeInterval(0), // else a goroutine would draw
			progressbar.OptionClearOnFinish(),
		)
	}
	status := fmt.Sprintf("%.20s, %s", b.label, byteCount(b.done)) // a line that wraps cannot be cleared
	if gained := b.done - b.first; b.total > 0 && gained > 0 {
		left := time.Duration(float64(time.Since(b.start)) * float64(b.total-b.done) / float64(gained))
		status += fmt.Sprintf(" of %s, %v left", byteCount(b.total), left.Round(time.Second))
	}
	b.shown.Describe(status)
	_ = b.shown.Set64(b.done)
}

func byteCount(n int64) string {
	if n < 10e6 {
		return fmt.Sprintf("%d kB", n/1e3)
	}
	return fmt.Sprintf("%d MB", n/1e6)
}

// printAbove writes whole lines of results, and keeps the bar below them.
func (b *bar) printAbove(stdout io.Writer, lines string) error {
	if b.shown != nil && isTerminal(stdout) {
		_ = b.shown.Clear()
		defer b.draw()
	}
	_, err := io.WriteString(stdout, lines)
	return err
}

// close leaves the line empty.
func (b *bar) close() {
	if b.shown != nil {
		_ = b.shown.Clear()
	}
	*b = bar{}
}

// downloadProgress shows a bar for each file, or in a log one line.
type downloadProgress struct {
	stderr io.Writer
	file   string
	bar    *bar
}

func (d *downloadProgress) report(file string, done, total int64) {
	if file != d.file {
		d.close()
		d.file, d.bar = file, newBar(d.stderr, printable(file), total)
		if !isTerminal(d.stderr) {
			fmt.Fprintf(d.stderr, "downloading %s\n", printable(file))
		}
	}
	d.bar.set(done)
}

func (d *downloadProgress) close() {
	if d.bar != nil {
		d.bar.close()
	}
}
