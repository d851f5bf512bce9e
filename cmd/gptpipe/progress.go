package main

import (
	"fmt"
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
)

// barDelay keeps work that ends soon from flashing a bar.
const barDelay = 300 * time.Millisecond

// A bar shows progress through some bytes, on a terminal only.
type bar struct {
	stderr io.Writer // nil if nothing is to be shown
	label  string
	total  int64 // -1 if unknown
	after  time.Time
	shown  *progressbar.ProgressBar
}

func newBar(stderr io.Writer, label string, total int64) *bar {
	if !isTerminal(stderr) || total == 0 {
		stderr = nil
	}
	return &bar{stderr: stderr, label: label, total: total, after: time.Now().Add(barDelay)}
}

// resultBar is a bar for work whose results appear as it goes. Where they reach
// the terminal they show the progress themselves, and a bar would tear them.
func (a *app) resultBar(label string, total int) *bar {
	if isTerminal(a.stdout) {
		return &bar{}
	}
	return newBar(a.stderr, label, int64(total))
}

func (b *bar) set(done int64) {
	if b.stderr == nil || time.Now().Before(b.after) {
		return
	}
	if b.shown == nil {
		b.shown = progressbar.NewOptions64(b.total,
			progressbar.OptionSetWriter(b.stderr),
			progressbar.OptionSetDescription(b.label),
			progressbar.OptionShowBytes(true),
			progressbar.OptionShowCount(),
			progressbar.OptionShowTotalBytes(true),
			progressbar.OptionSetWidth(16),
			progressbar.OptionSetSpinnerChangeInterval(0), // else a goroutine would draw
			progressbar.OptionClearOnFinish(),
		)
	}
	_ = b.shown.Set64(done) // a bar that cannot be drawn is no reason to stop
	b.after = time.Now().Add(100 * time.Millisecond)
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
