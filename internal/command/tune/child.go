package tune

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"
)

// A fault is an error that counts against the candidate, and does not stop the tuner.
type fault struct {
	kind   Failure
	reason string
}

func (f *fault) Error() string { return string(f.kind) + ": " + f.reason }

func faultf(kind Failure, format string, args ...any) *fault {
	const mostRunes = 600 // a compiler's log can run to pages
	words := strings.Fields(fmt.Sprintf(format, args...))
	runes := []rune(strings.Join(words, " "))
	if len(runes) > mostRunes {
		return &fault{kind, string(runes[:mostRunes/4]) + " … " + string(runes[len(runes)-mostRunes*3/4:])}
	}
	return &fault{kind, string(runes)}
}

// A child is the tuner's end of a process that runs [Serve].
type child struct {
	process  *exec.Cmd
	requests *json.Encoder
	replies  chan reply // closed once the process has exited
	stderr   firstBytes
	timeout  time.Duration
}

// firstBytes keeps the start of a stream, where a crash gives its cause.
type firstBytes []byte

func (f *firstBytes) Write(p []byte) (int, error) {
	*f = append(*f, p[:min(len(p), 400-len(*f))]...)
	return len(p), nil
}

// startChild returns once the child is ready to be timed.
func startChild(ctx context.Context, command []string, timeout time.Duration, s setup) (*child, error) {
	c := &child{process: exec.Command(command[0], command[1:]...), replies: make(chan reply, 1), timeout: timeout}
	stdout, feed := io.Pipe()
	c.process.Stdout, c.process.Stderr = feed, &c.stderr
	c.process.WaitDelay = time.Second // a driver's linker may hold the pipes open
	stdin, err := c.process.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := c.process.Start(); err != nil {
		return nil, fmt.Errorf("starting a candidate: %w", err)
	}
	c.requests = json.NewEncoder(stdin)
	go func() { feed.CloseWithError(c.process.Wait()) }()
	go c.listen(stdout)
	if _, err := c.ask(ctx, s, BuildError); err != nil {
		c.stop()
		return nil, err
	}
	return c, nil
}

func (c *child) listen(stdout io.Reader) {
	defer close(c.replies)
	lines := bufio.NewReader(stdout)
	for {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		var r reply
		if text, ok := bytes.CutPrefix(line, []byte(replyPrefix)); ok && json.Unmarshal(text, &r) == nil {
			c.replies <- r
		}
	}
}

// ask sends a message and waits for its reply. An error that the child reports is
// a fault of the given kind.
func (c *child) ask(ctx context.Context, message any, kind Failure) (reply, error) {
	_ = c.requests.Encode(message) // if the child is gone, its exit says why
	timer := time.NewTimer(c.timeout)
	defer timer.Stop()
	select {
	case r, alive := <-c.replies:
		switch {
		case !alive:
			return r, c.exitError(ctx)
		case r.Error != "":
			return r, faultf(kind, "%s", r.Error)
		}
		return r, nil
	case <-timer.C:
		if req, running := message.(request); running {
			return reply{}, faultf(Hang, "%s ran past the time-out of %v", req.Workload, c.timeout)
		}
		return reply{}, faultf(Hang, "building and loading ran past the time-out of %v", c.timeout)
	case <-ctx.Done():
		return reply{}, ctx.Err()
	}
}

// exitError reports a child's exit as a crash, unless an interrupt explains it: a
// terminal sends one to the children too, and theirs may take effect first.
func (c *child) exitError(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(200 * time.Millisecond):
		return faultf(Crash, "%v %s", c.process.ProcessState, c.stderr)
	}
}

// stop ends the process, and waits until it no longer holds the device. It may be
// called again, and on nil.
func (c *child) stop() {
	if c == nil {
		return
	}
	_ = c.process.Process.Kill() // it may have exited
	// A process that is stuck inside a driver cannot be killed.
	giveUp := time.After(c.timeout)
	for alive := true; alive; {
		select {
		case _, alive = <-c.replies:
		case <-giveUp:
			return
		}
	}
}
