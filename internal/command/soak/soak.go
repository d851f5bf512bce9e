// Package soak qualifies a device and its driver under concurrent use.
//
// [Run] starts a process for each run, so a driver that aborts or hangs costs one
// run. That process calls [Child], which does the work and writes down what
// happened without judging it. [Audit] judges, from the logs alone.
package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// An Arm is a kind of run.
type Arm string

// The arms.
const (
	Alone Arm = "alone" // one call at a time, for the results that the others must give
	Mixed Arm = "mixed" // all calls at once
	Close Arm = "close" // the same, and the model is closed under them
	// Pressure adds long calls with penalties, and has KV pages for about one of them.
	Pressure Arm = "pressure"
)

// maxVoids is the number of void runs in a row that stops an arm.
const maxVoids = 3

// Options describe a soak.
type Options struct {
	Runs int    // to count, over all arms
	Dir  string // for the logs; it must hold none yet
	// Command starts a process that calls [Child] with a path, which is appended.
	Command []string
	// Timeout is the time after which a run is taken to hang.
	Timeout time.Duration
	// Progress, if not nil, hears of each run as it ends.
	Progress func(Verdict)
}

// quota returns an arm's share of the runs.
func quota(arm Arm, runs int) int {
	closing, pressure := (runs+2)/4, (runs+1)/4
	switch arm {
	case Close:
		return closing
	case Pressure:
		return pressure
	}
	return runs - closing - pressure
}

// Run does the runs and returns their audit. If ctx ends it, the report covers
// the runs so far.
func Run(ctx context.Context, o Options) (Report, error) {
	if threadID() == 0 {
		return Report{}, fmt.Errorf("%w: this system does not name its threads, so no run could prove its overlap", errors.ErrUnsupported)
	}
	if err := os.MkdirAll(o.Dir, 0o777); err != nil {
		return Report{}, err
	}
	alone, err := o.launch(ctx, plan{Arm: Alone})
	if errors.Is(err, os.ErrExist) {
		return Report{}, fmt.Errorf("%s holds the logs of another soak: name a new folder", o.Dir)
	}
	if err := errors.Join(err, ctx.Err()); err != nil {
		return Report{}, err
	}
	a, err := newAuditor(alone)
	if err != nil {
		return Report{}, err
	}
	number := 0
	for _, arm := range []Arm{Mixed, Close, Pressure} {
		for a.wants(arm) && ctx.Err() == nil {
			number++
			log, err := o.launch(ctx, plan{Run: number, Arm: arm, Tokens: len(a.alone[generator].Tokens)})
			if err != nil {
				return a.report, err
			}
			if verdict := a.add(log); o.Progress != nil {
				o.Progress(verdict)
			}
		}
	}
	return a.report, ctx.Err()
}

// launch does one run and reads its log back. What befalls the child is in the
// log, and is no error.
func (o Options) launch(ctx context.Context, p plan) (*runLog, error) {
	path := logPath(o.Dir, p.Run)
	w, err := openWriter(path, os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	p.Version, p.Runs, p.Command = logVersion, o.Runs, o.Command
	w.write("plan", p)
	w.write("exit", o.supervise(ctx, path))
	if err := w.close(); err != nil {
		return nil, err
	}
	return readLog(path)
}

func (o Options) supervise(ctx context.Context, path string) exit {
	limited, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	var output cappedBuffer
	child := exec.CommandContext(limited, o.Command[0], slices.Concat(o.Command[1:], []string{path})...)
	child.Stdout, child.Stderr = &output, &output
	child.WaitDelay = 5 * time.Second
	child.Cancel = func() error {
		// SIGQUIT makes a Go program print where each goroutine stands.
		if ctx.Err() == nil && child.Process.Signal(syscall.SIGQUIT) == nil {
			return nil
		}
		return child.Process.Kill()
	}
	err := child.Run()
	e := exit{Code: child.ProcessState.ExitCode(), Output: string(output.kept)}
	if err != nil {
		e.Error = err.Error()
		e.Interrupted = ctx.Err() != nil
		if !e.Interrupted && limited.Err() != nil {
			e.Error = fmt.Sprintf("no end after %v", o.Timeout)
		}
	}
	return e
}

// A cappedBuffer keeps the start of a process's output, where a crash names its cause.
type cappedBuffer struct{ kept []byte }

func (b *cappedBuffer) Write(p []byte) (int, error) {
	const limit = 256 << 10
	b.kept = append(b.kept, p[:min(len(p), limit-len(b.kept))]...)
	return len(p), nil
}

func logPath(dir string, run int) string {
	return filepath.Join(dir, fmt.Sprintf("run-%04d.jsonl", run))
}
