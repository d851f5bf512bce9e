package tune

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"os"
	"path/filepath"
	"strings"
	"unicode"
)

// writePlots draws a workload's history, and returns the file's path. Stale times do
// not belong on the same axis, so they get plots named after their last generation.
func writePlots(j *journal) (string, error) {
	for i, h := range j.stale {
		earlier := &journal{key: j.key, workload: j.workload, history: h, stale: j.stale[:i]}
		name := fmt.Sprintf("%s-%03d.svg", j.workload, earlier.generations())
		if err := os.WriteFile(filepath.Join(j.folder, name), plot(earlier), 0o644); err != nil {
			return "", err
		}
	}
	path := filepath.Join(j.folder, string(j.workload)+".svg")
	return path, os.WriteFile(path, plot(j), 0o644)
}

// plot draws the best time so far by generation as SVG, over a dot for each
// candidate that is near enough to show.
func plot(j *journal) []byte {
	const width, height, left, right, top, bottom = 640, 360, 80, 610, 56, 310
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`+"\n", width, height)
	fmt.Fprintf(&svg, `<rect width="%d" height="%d" fill="white"/>`+"\n", width, height)
	label := func(x, y float64, anchor, text string) {
		fmt.Fprintf(&svg, `<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(text))
	}
	label(16, 22, "start", fmt.Sprintf("%s on %.60s", j.workload, printable(j.key.Device)))
	label(16, 40, "start", "µs a cycle: the best so far (line), each candidate (dots), the default (dashed)")

	all := j.best(len(j.all()))
	if len(all) == 0 {
		label(width/2, height/2, "middle", "no candidate has succeeded")
		return append(svg.Bytes(), "</svg>\n"...)
	}
	// The scale takes in the start, the default and the faster half.
	start, defaults := j.history[0][0], j.find(newSpace(j.key, j.workload).project(nil))
	low, high := all[0].Microseconds, max(all[len(all)/2].Microseconds, start.Microseconds)
	if defaults != nil {
		high = max(high, defaults.Microseconds)
	}
	low, high = low*0.97, high*1.03
	x := func(generation int) float64 {
		return left + (right-left)*(float64(generation)+0.5)/float64(len(j.history))
	}
	y := func(microseconds float64) float64 { return bottom - (bottom-top)*(microseconds-low)/(high-low) }
	rule := func(microseconds float64, style string) {
		fmt.Fprintf(&svg, `<path d="M%d %.1fH%d" %s/>`+"\n", left, y(microseconds), right, style)
	}
	for tick := range 5 {
		microseconds := low + (high-low)*float64(tick)/4
		rule(microseconds, `stroke="#ddd"`)
		label(left-8, y(microseconds)+4, "end", fmt.Sprintf("%.1f", microseconds))
	}
	if defaults != nil && defaults.succeeded() {
		rule(defaults.Microseconds, `stroke="#555" stroke-dasharray="5 4"`)
	}
	best, line := math.Inf(1), ""
	for generation, trials := range j.history {
		for _, t := range trials {
			if t.succeeded() && t.Microseconds <= high {
				best = min(best, t.Microseconds)
				fmt.Fprintf(&svg, `<circle cx="%.1f" cy="%.1f" r="2.5" fill="#1f66b3" opacity="0.35"/>`+"\n", x(generation), y(t.Microseconds))
			}
		}
		if best <= high {
			line += fmt.Sprintf("%.1f,%.1f ", x(generation), y(best))
		}
		if generation%(len(j.history)/16+1) == 0 {
			label(x(generation), bottom+18, "middle", fmt.Sprint(j.staleGenerations()+generation+1))
		}
	}
	label((left+right)/2, bottom+38, "middle", "generation")
	fmt.Fprintf(&svg, `<polyline points="%s" fill="none" stroke="#c2410c" stroke-width="2"/>`+"\n</svg>\n", line)
	return svg.Bytes()
}

// printable drops what XML cannot hold.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return -1
		}
		return r
	}, text)
}
