// Package trace writes the Trace Event format, Chrome's JSON, which Perfetto
// opens. Events go out as they come, so a trace of any length takes no memory.
package trace

import (
	"bufio"
	"encoding/json"
	"io"
	"time"
)

// A Group is a set of tracks that a viewer shows as a process.
type Group struct{ id int }

// A Track is a row of slices, which a viewer shows as a thread. Slices on one
// track may nest, but must not otherwise overlap.
type Track struct{ group, id int }

// Args are the details that a viewer shows for a selected slice.
type Args map[string]any

// A Writer writes one trace. It keeps its first error for Close.
type Writer struct {
	out    *bufio.Writer
	err    error
	events int
	lastID int // of groups and tracks alike
	flows  int
}

type event struct {
	Type     string   `json:"ph"`
	Name     string   `json:"name"`
	Category string   `json:"cat,omitempty"`
	Group    int      `json:"pid"`
	Track    int      `json:"tid"`
	Time     float64  `json:"ts"`
	Duration *float64 `json:"dur,omitempty"`
	Flow     int      `json:"id,omitempty"`
	Binding  string   `json:"bp,omitempty"`
	Args     Args     `json:"args,omitempty"`
}

// NewWriter starts a trace.
func NewWriter(out io.Writer) *Writer {
	w := &Writer{out: bufio.NewWriter(out)}
	_, w.err = w.out.WriteString(`{"displayTimeUnit":"ns","traceEvents":[`)
	return w
}

// Group adds a group, below those added before.
func (w *Writer) Group(name string) Group {
	w.lastID++
	w.write(event{Type: "M", Name: "process_name", Group: w.lastID, Args: Args{"name": name}})
	w.write(event{Type: "M", Name: "process_sort_index", Group: w.lastID, Args: Args{"sort_index": w.lastID}})
	return Group{w.lastID}
}

// Track adds a track to a group, below those added before.
func (w *Writer) Track(g Group, name string) Track {
	w.lastID++
	w.write(event{Type: "M", Name: "thread_name", Group: g.id, Track: w.lastID, Args: Args{"name": name}})
	w.write(event{Type: "M", Name: "thread_sort_index", Group: g.id, Track: w.lastID, Args: Args{"sort_index": w.lastID}})
	return Track{g.id, w.lastID}
}

// Slice adds something that lasted from start to end. An enclosing slice comes
// before those within it.
func (w *Writer) Slice(t Track, name string, start, end time.Duration, args Args) {
	duration := microseconds(end - start)
	w.write(event{Type: "X", Name: name, Group: t.group, Track: t.id, Time: microseconds(start), Duration: &duration, Args: args})
}

// Flow adds an arrow from the slice that covers start on one track to the slice
// that covers end on another. Both slices come first.
func (w *Writer) Flow(name string, from Track, start time.Duration, to Track, end time.Duration) {
	w.flows++
	e := event{Type: "s", Name: name, Category: name, Flow: w.flows, Group: from.group, Track: from.id, Time: microseconds(start)}
	w.write(e)
	e.Type, e.Binding, e.Group, e.Track, e.Time = "f", "e", to.group, to.id, microseconds(end)
	w.write(e)
}

// Counter sets the value of a named counter from a moment on. Perfetto shows the
// unit after the name.
func (w *Writer) Counter(g Group, name, unit string, at time.Duration, value float64) {
	w.write(event{Type: "C", Name: name, Group: g.id, Time: microseconds(at), Args: Args{"(" + unit + ")": value}})
}

// Close ends the trace, with facts about the whole of it.
func (w *Writer) Close(about Args) error {
	w.encode("\n],\"otherData\":", about)
	if w.err == nil {
		_, _ = w.out.WriteString("}\n") // Flush repeats any error
		w.err = w.out.Flush()
	}
	return w.err
}

func (w *Writer) write(e event) {
	separator := ",\n"
	if w.events == 0 {
		separator = "\n"
	}
	w.events++
	w.encode(separator, e)
}

func (w *Writer) encode(prefix string, value any) {
	if w.err != nil {
		return
	}
	var data []byte
	if data, w.err = json.Marshal(value); w.err == nil {
		_, w.err = w.out.Write(append([]byte(prefix), data...))
	}
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
