package soak

import (
	"bytes"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/gpt"
)

// goodLog returns a run in which two readers fall between the generator's stamps.
func goodLog(number int, arm Arm) *runLog {
	return &runLog{
		plan:  plan{Version: logVersion, Run: number, Arm: arm, Runs: 1},
		setup: &setup{Weights: gpt.F32},
		calls: []call{
			{Task: generator, Thread: 1, Start: 10, End: 50, Ending: finished,
				Tokens: []int32{4, 5, 6}, LogProbs: []float32{-1, -2, -3}, Margins: []float32{1, 0.001, 1}},
			{Task: "embed", Thread: 2, Start: 20, End: 30, Ending: finished, Embedding: []float32{0.6, 0.8}},
			{Task: canceller, Thread: 3, Start: 40, End: 60, Ending: cancelled},
		},
		end:  &end{Calls: 3, AfterClose: closed},
		exit: &exit{},
	}
}

func save(t *testing.T, dir string, log *runLog) {
	t.Helper()
	w, err := openWriter(logPath(dir, log.plan.Run), os.O_CREATE)
	if err != nil {
		t.Fatal(err)
	}
	w.write("plan", log.plan)
	w.write("setup", log.setup)
	for _, c := range log.calls {
		w.write("call", c)
	}
	w.write("end", log.end)
	w.write("exit", log.exit)
	if err := w.close(); err != nil {
		t.Fatal(err)
	}
}

func TestAuditJudgesFromLogsAlone(t *testing.T) {
	for name, test := range map[string]struct {
		edit func(*runLog)
		want Outcome
	}{
		"overlap":                   {func(*runLog) {}, Passed},
		"reader began before T0":    {func(l *runLog) { l.calls[1].Start = 10 }, Void},
		"reader finished after T1":  {func(l *runLog) { l.calls[1].End = 50 }, Void},
		"reader on the same thread": {func(l *runLog) { l.calls[1].Thread = 1 }, Void},
		"interrupted":               {func(l *runLog) { l.end, l.exit = nil, &exit{-1, "signal: killed", true, ""} }, Void},
		"closed in flight":          {func(l *runLog) { l.plan.Arm, l.calls[0].Ending = Close, closed }, Passed},
		"closed too late":           {func(l *runLog) { l.plan.Arm = Close }, Void},
		"closed before any reader":  {func(l *runLog) { l.plan.Arm, l.calls[0].Ending, l.calls[1].Ending = Close, closed, closed }, Void},
		"pre-empted":                {func(l *runLog) { l.plan.Arm, l.end.Preemptions = Pressure, 1 }, Passed},
		"never pre-empted":          {func(l *runLog) { l.plan.Arm = Pressure }, Void},
		"wrong once pre-empted":     {func(l *runLog) { l.plan.Arm, l.end.Preemptions, l.calls[0].Tokens[2] = Pressure, 1, 9 }, Failed},
		"closed by nobody":          {func(l *runLog) { l.calls[0].Ending = closed }, Failed},
		"cancelled by nobody":       {func(l *runLog) { l.calls[1].Ending = cancelled }, Failed},
		"call failed":               {func(l *runLog) { l.calls[2].Ending = "error: device lost" }, Failed},
		"other token at a near-tie": {func(l *runLog) { l.calls[0].Tokens = []int32{4, 9, 9} }, Passed},
		"other token":               {func(l *runLog) { l.calls[0].Tokens[2] = 9 }, Failed},
		"token lost":                {func(l *runLog) { l.calls[0].Tokens = []int32{4, 5} }, Failed},
		"rounding":                  {func(l *runLog) { l.calls[0].LogProbs[2] += 0.001 }, Passed},
		"other log-probability":     {func(l *runLog) { l.calls[0].LogProbs[2] += 0.003 }, Failed},
		"other embedding":           {func(l *runLog) { l.calls[1].Embedding[1] += 0.001 }, Failed},
		"embedding not finite":      {func(l *runLog) { l.calls[1].Embedding[1] = float32(math.NaN()) }, Failed},
		"wrong and without overlap": {func(l *runLog) { l.calls[1].End, l.calls[0].Tokens[0] = 99, 9 }, Failed},
		"page leaked":               {func(l *runLog) { l.end.PagesUsed = 1 }, Failed},
		"call served after Close":   {func(l *runLog) { l.end.AfterClose = finished }, Failed},
		"abort on the way out":      {func(l *runLog) { l.exit = &exit{Code: -1, Error: "signal: aborted"} }, Failed},
		"machine went down":         {func(l *runLog) { l.exit = nil }, Failed},
	} {
		t.Run(name, func(t *testing.T) {
			dir, log := t.TempDir(), goodLog(1, Mixed)
			test.edit(log)
			save(t, dir, goodLog(0, Alone))
			save(t, dir, log)
			report, err := Audit(dir)
			if err != nil {
				t.Fatal(err)
			}
			got := Passed
			if len(report.Findings) > 0 {
				got = report.Findings[0].Outcome
			}
			if got != test.want || (report.Err() == nil) != (got == Passed) {
				t.Errorf("got %+v, want a run that is %s", report, test.want)
			}
		})
	}
}

func TestAuditNamesWhatIsWrongWithTheLogs(t *testing.T) {
	replace := func(old, with string) func([]byte) []byte {
		return func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(old), []byte(with)) }
	}
	for want, edit := range map[string]func([]byte) []byte{
		"run-0001.jsonl":    nil, // taken away
		"not a soak's log":  func([]byte) []byte { return []byte("notes\n") },
		"version 3":         replace(`"version":2`, `"version":3`),
		"is the log of run": replace(`"run":1`, `"run":2`),
		"is damaged":        func(data []byte) []byte { return data[:len(data)-9] },
	} {
		dir := t.TempDir()
		for number, arm := range []Arm{Alone, Mixed, Mixed} {
			save(t, dir, goodLog(number, arm))
		}
		path := logPath(dir, 1)
		data, err := os.ReadFile(path)
		if err == nil && edit == nil {
			err = os.Remove(path)
		} else if err == nil {
			err = os.WriteFile(path, edit(data), 0o666)
		}
		if err != nil {
			t.Fatal(err)
		}
		report, err := Audit(dir)
		named := err != nil && strings.Contains(err.Error(), want) || report.Failed == 1 && strings.Contains(report.Findings[0].Reason, want)
		if !named {
			t.Errorf("got %+v, %v; want %q", report, err, want)
		}
	}
}

func FuzzAudit(f *testing.F) {
	f.Add([]byte(`{"plan":{"version":1,"run":1,"arm":"close"}}
{"setup":{}}
{"call":{"task":"generate","ending":"closed","tokens":[4,1],"logprobs":[-1]}}
{"end":{"calls":1,"after_close":"closed"}}
{"exit":{}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		save(t, dir, goodLog(0, Alone))
		if err := os.WriteFile(logPath(dir, 1), data, 0o666); err != nil {
			t.Fatal(err)
		}
		if report, err := Audit(dir); err == nil && report.Counted+report.Void != 1 {
			t.Errorf("one log gave %+v", report)
		}
	})
}
