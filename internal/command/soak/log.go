package soak

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gptpipe/gptpipe/gpt"
)

// logVersion 2 added the pressure arm.
const logVersion = 2

// A log is JSON, one event a line. The parent writes the first line and the
// last. The child writes each of its own at once, so a crash loses none.
type event struct {
	Level string `json:"level"`
	Event string `json:"event"` // the key that holds the rest, or a message of the library

	Plan  *plan  `json:"plan"`
	Setup *setup `json:"setup"`
	Call  *call  `json:"call"`
	End   *end   `json:"end"`
	Exit  *exit  `json:"exit"`
}

// A plan tells the child what to do.
type plan struct {
	Version int      `json:"version"`
	Run     int      `json:"run"` // which also seeds its timing
	Arm     Arm      `json:"arm"`
	Runs    int      `json:"runs"`   // that the whole soak must count
	Tokens  int      `json:"tokens"` // that the generator asks for
	Command []string `json:"command"`
}

// A setup is what is being qualified.
type setup struct {
	Gptpipe string        `json:"gptpipe"`
	Go      string        `json:"go"`
	System  string        `json:"system"`
	Weights gpt.Precision `json:"weights"`
	Stages  []stage       `json:"stages"`
}

type stage struct {
	Device string `json:"device"`
	Name   string `json:"name"`
	Driver string `json:"driver"`
	Method string `json:"method"`
	Blocks int    `json:"blocks"`
}

// A call is one use of the model. Its stamps are on the monotonic clock.
type call struct {
	Task   string        `json:"task"`
	Thread uint64        `json:"thread"`
	Start  time.Duration `json:"start_ns"`
	End    time.Duration `json:"end_ns"`
	Ending string        `json:"ending"` // one of those below, or an error's text

	Tokens    []int32   `json:"tokens,omitempty"`
	LogProbs  []float32 `json:"logprobs,omitempty"`
	Margins   []float32 `json:"leads,omitempty"` // of each sampled token over the next best, when alone
	Embedding []float32 `json:"embedding,omitempty"`
}

// The endings of a call that need not be faults.
const (
	finished  = "finished"
	cancelled = "cancelled"
	closed    = "closed"
)

// An end is the state in which the calls left the model.
type end struct {
	Calls       int    `json:"calls"`
	StatsReads  int    `json:"stats_reads"`
	Collections uint32 `json:"collections"`
	Running     int    `json:"running"`
	PagesUsed   int    `json:"pages_used"`
	Preemptions int64  `json:"preemptions"`
	CloseError  string `json:"close_error"`
	AfterClose  string `json:"after_close"` // the ending of a further call
}

// An exit is how the child ended.
type exit struct {
	Code        int    `json:"code"` // -1 if a signal ended it
	Error       string `json:"error"`
	Interrupted bool   `json:"interrupted"` // the soak itself was stopped
	Output      string `json:"output"`
}

// A writer appends to a log. The library's own messages go there too.
type writer struct {
	*zap.Logger
	file     *os.File
	failures bytes.Buffer // zap's reports of writes that failed
}

func openWriter(path string, flags int) (*writer, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|flags, 0o666)
	if err != nil {
		return nil, err
	}
	encoder := zapcore.NewJSONEncoder(zapcore.EncoderConfig{
		TimeKey: "time", LevelKey: "level", MessageKey: "event",
		EncodeTime: zapcore.RFC3339NanoTimeEncoder, EncodeLevel: zapcore.LowercaseLevelEncoder,
		EncodeDuration: zapcore.StringDurationEncoder,
	})
	w := &writer{file: file}
	w.Logger = zap.New(zapcore.NewCore(encoder, zapcore.Lock(file), zap.InfoLevel),
		zap.ErrorOutput(zapcore.Lock(zapcore.AddSync(&w.failures))))
	return w, nil
}

func (w *writer) write(kind string, value any) { w.Info(kind, zap.Reflect(kind, value)) }

// library returns a logger whose fields cannot be taken for the log's own.
func (w *writer) library() *zap.Logger { return w.With(zap.Namespace("library")) }

func (w *writer) close() error {
	if w.failures.Len() > 0 {
		return errors.Join(fmt.Errorf("writing the log: %s", bytes.TrimSpace(w.failures.Bytes())), w.file.Close())
	}
	return w.file.Close()
}

// A runLog is a log that has been read. Parts that it lacks are nil.
type runLog struct {
	path     string
	plan     plan
	setup    *setup
	calls    []call
	end      *end
	exit     *exit
	warnings int
	damage   error // the first line that could not be read
}

// readLog fails only for a file that is no log of a known version.
func readLog(path string) (*runLog, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	log, number := &runLog{path: path}, 0
	for line := range bytes.Lines(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		var e event
		number++
		switch err := json.Unmarshal(line, &e); {
		case len(bytes.TrimSpace(line)) == 0:
		case err != nil && log.damage == nil:
			log.damage = fmt.Errorf("line %d of the log is damaged: %w", number, err)
		case err != nil:
		case e.Plan != nil:
			log.plan = *e.Plan
		case e.Setup != nil:
			log.setup = e.Setup
		case e.Call != nil:
			log.calls = append(log.calls, *e.Call)
		case e.End != nil:
			log.end = e.End
		case e.Exit != nil:
			log.exit = e.Exit
		case e.Level != "info":
			log.warnings++
		}
	}
	switch log.plan.Version {
	case 1, logVersion:
		return log, nil
	case 0:
		return nil, fmt.Errorf("%s is not a soak's log: it has no plan", path)
	}
	return nil, fmt.Errorf("%s is a log of version %d, and this program reads up to version %d", path, log.plan.Version, logVersion)
}
