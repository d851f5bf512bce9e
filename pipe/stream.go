package pipe

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// A Stream holds a job's output until it is read. One goroutine at a time may
// call Next; Stop and Close may be called from any.
type Stream struct {
	pipe  *Pipe
	task  *task
	ctx   context.Context
	ready chan struct{} // signalled when there may be something for Next

	mu     sync.Mutex // taken after Pipe.mu, never before
	unread Output
	lent   Output // what Next returned last; its slices become unread's next
	err    error  // what Next returns once nothing is unread
}

// Next waits for output and returns all that there is. After the last it
// returns [io.EOF], or the error that ended the job. Once the job's context has
// ended, output that is still unread gives way to the context's error.
//
// The next call reuses the slices Scores and Tokens. Top and Embedding may be
// kept.
func (s *Stream) Next() (Output, error) {
	for {
		if out, err := s.take(); err != nil || !out.empty() {
			return out, err
		}
		<-s.ready
	}
}

func (s *Stream) take() (Output, error) {
	cancelled := s.ctx.Err()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unread.empty() {
		return Output{}, s.err
	}
	if cancelled != nil {
		s.unread, s.err = Output{}, cancelled
		return Output{}, s.err
	}
	s.lent, s.unread = s.unread, Output{Scores: s.lent.Scores[:0], Tokens: s.lent.Tokens[:0]}
	return s.lent, nil
}

func (o *Output) empty() bool {
	return len(o.Scores) == 0 && len(o.Tokens) == 0 && o.Embedding == nil
}

// Stop ends one sample while the others go on. Later calls of Next return none
// of its tokens.
func (s *Stream) Stop(sample int) {
	s.pipe.stop(s.task, sample)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unread.Tokens = slices.DeleteFunc(s.unread.Tokens, func(t Token) bool { return t.Sample == sample })
}

// Close cancels what remains of the job. It may be called again, and is not
// needed once Next has returned an error.
func (s *Stream) Close() {
	closed := fmt.Errorf("the stream is %w", ErrClosed)
	s.pipe.cancel(s.task, closed)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.unread.empty() {
		s.unread, s.err = Output{}, closed
	}
}

// lock returns the output for the scheduler to add to, until unlock.
func (s *Stream) lock() *Output {
	s.mu.Lock()
	return &s.unread
}

// unlock wakes the reader.
func (s *Stream) unlock() {
	s.mu.Unlock()
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// end says that no more output will come.
func (s *Stream) end(reason error) {
	s.lock()
	defer s.unlock()
	if s.err == nil {
		s.err = reason
	}
}
