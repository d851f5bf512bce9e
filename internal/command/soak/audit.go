package soak

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An Outcome is what became of a run.
type Outcome string

// The outcomes. Runs that passed or failed are counted.
const (
	Passed Outcome = "passed"
	Failed Outcome = "failed"
	Void   Outcome = "void" // nothing went wrong, but the log does not prove that calls overlapped
)

// A Verdict judges one run.
type Verdict struct {
	Arm     Arm     `json:"arm"`
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason"`
	Log     string  `json:"log"`
}

// A Report judges a soak.
type Report struct {
	Runs     int `json:"runs"`    // that were asked for
	Counted  int `json:"counted"` // including those that failed
	Void     int `json:"void"`
	Failed   int `json:"failed"`
	Warnings int `json:"warnings"` // that the library logged
	// Preemptions is the number of times that a sequence was pre-empted.
	Preemptions int64 `json:"preemptions"`
	// Difference is the most by which a log-probability differed from its value
	// alone.
	Difference float64   `json:"largest_difference"`
	Device     string    `json:"device"`
	Stopped    []Arm     `json:"stopped,omitempty"` // by too many void runs in a row
	Findings   []Verdict `json:"findings,omitempty"`
}

// Err says why the device is not qualified, or is nil if it is.
func (r Report) Err() error {
	switch {
	case r.Failed > 0:
		return fmt.Errorf("%d of %d runs failed", r.Failed, r.Counted)
	case len(r.Stopped) > 0:
		return fmt.Errorf("the %s arm stopped after %d void runs in a row: its calls did not overlap; "+
			"try a larger model or a quieter machine", r.Stopped[0], maxVoids)
	case r.Counted < r.Runs:
		return fmt.Errorf("only %d of %d runs were counted", r.Counted, r.Runs)
	}
	return nil
}

// Audit judges the logs in a folder.
func Audit(dir string) (Report, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return Report{}, err
	}
	logs := slices.DeleteFunc(entries, func(e os.DirEntry) bool {
		return !strings.HasPrefix(e.Name(), "run-") || filepath.Ext(e.Name()) != ".jsonl"
	})
	if len(logs) == 0 {
		return Report{}, fmt.Errorf("%s holds no logs of a soak", dir)
	}
	var a *auditor
	// Logs are found by number, so one that was taken away is missed.
	for number := range logs {
		log, err := readLog(logPath(dir, number))
		switch {
		case err != nil:
			return Report{}, err
		case log.plan.Run != number:
			return Report{}, fmt.Errorf("%s is the log of run %d", log.path, log.plan.Run)
		case number > 0:
			a.add(log)
		default:
			if a, err = newAuditor(log); err != nil {
				return Report{}, err
			}
		}
	}
	return a.report, nil
}

// An auditor judges runs in order.
type auditor struct {
	alone   map[string]call
	bounds  bounds
	report  Report
	counted map[Arm]int
	voids   map[Arm]int // in a row
}

func newAuditor(alone *runLog) (*auditor, error) {
	a := &auditor{alone: map[string]call{}, counted: map[Arm]int{}, voids: map[Arm]int{}}
	err := alone.fault()
	for _, c := range alone.calls {
		a.alone[c.Task] = c
	}
	if err == nil && (alone.plan.Arm != Alone || alone.plan.Runs < 1 || len(a.alone[generator].Tokens) == 0) {
		err = errors.New("it generated nothing")
	}
	if err != nil {
		return nil, fmt.Errorf("the work failed even alone: %w (see %s)", err, alone.path)
	}
	var devices []string
	for _, s := range alone.setup.Stages {
		devices = append(devices, fmt.Sprintf("%s (%s, %s)", s.Device, strings.TrimSpace(s.Name+" "+s.Driver), s.Method))
	}
	a.report = Report{Runs: alone.plan.Runs, Device: strings.Join(devices, ", "), Warnings: alone.warnings}
	a.bounds = boundsFor(alone.setup.Weights)
	return a, nil
}

// wants reports whether an arm should have another run.
func (a *auditor) wants(arm Arm) bool {
	return a.counted[arm] < quota(arm, a.report.Runs) && a.voids[arm] < maxVoids
}

func (a *auditor) add(log *runLog) Verdict {
	arm := log.plan.Arm
	v := Verdict{Arm: arm, Log: log.path}
	v.Outcome, v.Reason = a.judge(log)
	a.report.Warnings += log.warnings
	if log.end != nil {
		a.report.Preemptions += log.end.Preemptions
	}
	if v.Outcome != Passed {
		a.report.Findings = append(a.report.Findings, v)
	}
	if v.Outcome == Failed {
		a.report.Failed++
	}
	if v.Outcome != Void {
		a.report.Counted++
		a.counted[arm]++
		a.voids[arm] = 0
		return v
	}
	a.report.Void++
	if a.voids[arm]++; a.voids[arm] == maxVoids {
		a.report.Stopped = append(a.report.Stopped, arm)
	}
	return v
}

// judge looks for a failure first: a run that went wrong is never void.
func (a *auditor) judge(log *runLog) (Outcome, string) {
	err := a.compare(log)
	if err == nil && log.exit != nil && log.exit.Interrupted {
		return Void, "the soak was interrupted"
	}
	if fault := log.fault(); fault != nil && (err == nil || log.exit == nil || !log.exit.Interrupted) {
		err = fault
	}
	if err != nil {
		return Failed, err.Error()
	}
	if err := log.overlap(); err != nil {
		return Void, err.Error()
	}
	return Passed, ""
}

// fault finds what went wrong, other than a result.
func (l *runLog) fault() error {
	switch {
	case l.exit != nil && (l.exit.Error != "" || l.exit.Code != 0):
		cause, _, _ := strings.Cut(strings.TrimSpace(l.exit.Output), "\n")
		return errors.New(strings.TrimSuffix(l.exit.Error+": "+cause, ": "))
	case l.damage != nil:
		return l.damage
	case l.exit == nil:
		return errors.New("the log stops before the run's exit: the soak is still going or was killed, or the machine went down")
	case l.setup == nil || l.end == nil:
		return errors.New("the process left before its work was done")
	case l.end.Calls != len(l.calls):
		return fmt.Errorf("%d calls were made but %d are logged: a result was not finite, or lines are missing", l.end.Calls, len(l.calls))
	case l.end.Running != 0 || l.end.PagesUsed != 0:
		return fmt.Errorf("%d sequences and %d pages were still held after the last call", l.end.Running, l.end.PagesUsed)
	case l.end.CloseError != "":
		return fmt.Errorf("closing the model: %s", l.end.CloseError)
	case l.end.AfterClose != closed:
		return fmt.Errorf("a call after Close was not refused as closed: %s", l.end.AfterClose)
	}
	for _, c := range l.calls {
		if c.Ending != finished && (c.Ending != cancelled || c.Task != canceller) && (c.Ending != closed || l.plan.Arm != Close) {
			return fmt.Errorf("%s: %s", c.Task, c.Ending)
		}
	}
	return nil
}

// overlap is nil if some reader's whole call lay between the generator's stamps,
// on another thread. Under pressure the proof is that a sequence was pre-empted.
func (l *runLog) overlap() error {
	if l.plan.Arm == Pressure {
		if l.end.Preemptions == 0 {
			return errors.New("no sequence was pre-empted")
		}
		return nil
	}
	i := slices.IndexFunc(l.calls, func(c call) bool { return c.Task == generator })
	if i < 0 {
		return errors.New("nothing was generated")
	}
	g := l.calls[i]
	inside := func(r call) bool {
		return g.Start < r.Start && r.End < g.End && r.Ending != closed && r.Thread != g.Thread
	}
	switch {
	case !slices.ContainsFunc(l.calls, inside):
		return fmt.Errorf("no reader on another thread began after T0 = %v and finished before T1 = %v", g.Start, g.End)
	case l.plan.Arm == Close && g.Ending != closed:
		return errors.New("the generator had finished before the model was closed")
	}
	return nil
}
