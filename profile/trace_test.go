package profile

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

type traceEvent struct {
	Ph, Name     string
	Pid, Tid, ID int
	Ts, Dur      float64
	Args         map[string]any
}

func traceEvents(t *testing.T) map[string][]traceEvent {
	t.Helper()
	var file struct{ TraceEvents []traceEvent }
	if err := json.Unmarshal([]byte(render(t, twoStages().WriteTrace)), &file); err != nil {
		t.Fatal(err)
	}
	byType := map[string][]traceEvent{}
	for _, e := range file.TraceEvents {
		byType[e.Ph] = append(byType[e.Ph], e)
	}
	return byType
}

// Viewers drop a slice that starts before zero, or half overlaps another.
func TestSlicesOnATrackNest(t *testing.T) {
	all := traceEvents(t)["X"]
	// Requests and their parts, then for each cycle the host's, the coils and the spans, then a sample.
	if want := 2 + 3 + 2*(4+2+4) + 1; len(all) != want {
		t.Errorf("there are %d slices, want %d", len(all), want)
	}
	for _, a := range all {
		if a.Ts < 0 || a.Dur < 0 {
			t.Errorf("%+v is negative", a)
		}
		for _, b := range all {
			if a.Tid == b.Tid && a.Ts < b.Ts && b.Ts < a.Ts+a.Dur && a.Ts+a.Dur < b.Ts+b.Dur {
				t.Errorf("%+v overlaps %+v", a, b)
			}
		}
	}
}

func TestFlowsJoinEnqueueToExecutionAndStageToStage(t *testing.T) {
	events := traceEvents(t)
	innermost := func(end traceEvent) (name string) {
		for _, s := range events["X"] {
			if s.Tid == end.Tid && s.Ts <= end.Ts && end.Ts <= s.Ts+s.Dur {
				name = s.Name
			}
		}
		return name
	}
	var got []string
	for i, start := range events["s"] {
		finish := events["f"][i]
		if finish.ID != start.ID || finish.Ts < start.Ts {
			t.Errorf("%+v ends with %+v", start, finish)
		}
		got = append(got, innermost(start)+">"+innermost(finish))
	}
	if want := slices.Repeat([]string{"enqueue>embed", "enqueue>up", "up>up"}, 2); !slices.Equal(got, want) {
		t.Errorf("flows are %v, want %v", got, want)
	}
}

func TestTraceHasItsGroupsAndOnlyTheCountersThatExist(t *testing.T) {
	events := traceEvents(t)
	var groups []string
	for _, e := range events["M"] {
		if e.Name == "process_name" {
			name, _, _ := strings.Cut(e.Args["name"].(string), " (")
			groups = append(groups, name)
		}
	}
	if want := []string{"Requests", "Host", "Stage 0: opencl:0", "Stage 1: cpu", "Telemetry of opencl:0"}; !slices.Equal(groups, want) {
		t.Errorf("groups are %q, want %q", groups, want)
	}

	counters := map[string][]float64{}
	for _, e := range events["C"] {
		for _, value := range e.Args {
			counters[e.Name] = append(counters[e.Name], value.(float64))
		}
	}
	for name, want := range map[string][]float64{
		"in flight": {1, 2, 1, 0}, "batch": {3, 3, 0}, "KV in use": {5, 5}, "power": {250}, "busy": {0}, "temperature": nil,
	} {
		if !slices.Equal(counters[name], want) {
			t.Errorf("counter %q is %v, want %v", name, counters[name], want)
		}
	}
}
