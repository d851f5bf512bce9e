package knownanswer

import (
	"io"
	"sync/atomic"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Warnings notices what a back end warns of. A back end that warns during a cycle
// has fallen back to other kernels, as after a megakernel times out, so its right
// answers say nothing about the kernels under test.
type Warnings struct{ last atomic.Pointer[string] }

// Watch returns a logger for the back end, which also writes to the given one.
func (w *Warnings) Watch(log *zap.Logger) *zap.Logger {
	discard := zapcore.NewCore(zapcore.NewConsoleEncoder(zapcore.EncoderConfig{}), zapcore.AddSync(io.Discard), zap.WarnLevel)
	watcher := zapcore.RegisterHooks(discard, func(entry zapcore.Entry) error {
		if entry.Level >= zap.WarnLevel {
			w.last.Store(&entry.Message)
		}
		return nil
	})
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return zapcore.NewTee(core, watcher) }))
}

// Take returns the last warning since the previous call, or "".
func (w *Warnings) Take() string {
	if message := w.last.Swap(nil); message != nil {
		return *message
	}
	return ""
}
