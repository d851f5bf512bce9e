// Package pipe schedules jobs on a model: token ids in, token ids out.
//
// One goroutine owns the device. It batches all running jobs into cycles, keeps
// several cycles in flight, and leaves each result in its job's [Stream], so a
// slow reader delays nobody. Package gpt adds text on top.
package pipe

import (
	"context"
	"errors"

	"github.com/gptpipe/gptpipe/model"
)

// A Pipe runs jobs on a model. Its methods are safe for concurrent use.
type Pipe struct{}

// Open copies a checkpoint's weights to a device and starts the scheduler. The
// checkpoint may be closed afterwards.
func Open(*model.Checkpoint, Config) (*Pipe, error) { return nil, errors.ErrUnsupported }

// Devices lists the OpenCL devices, GPUs first, and then "cpu". The note, if
// not empty, says why OpenCL devices are missing and what may mend that.
func Devices() (devices []Device, note string) { return nil, "" }

// Run checks a job and puts it in line, without waiting. Jobs start in the order
// of their calls. The job is copied. Ending ctx cancels it.
//
// Every refusal comes from here: [ErrInvalid], [ErrTooLong] and [ErrBusy].
func (p *Pipe) Run(context.Context, Job) (*Stream, error) { return nil, ErrClosed }

// Info describes the model and where it runs.
func (p *Pipe) Info() Info { return Info{} }

// Stats reports the load. It never waits for the device.
func (p *Pipe) Stats() Stats { return Stats{} }

// ReadBandwidth measures how many bytes a second the device reads from its
// memory. Jobs pause meanwhile, for well under a second.
func (p *Pipe) ReadBandwidth(context.Context) (float64, error) { return 0, ErrClosed }

// Close fails all unfinished jobs with [ErrClosed], drains the device and frees
// it. It never waits for a reader, and may be called again.
func (p *Pipe) Close() error { return nil }

// A Stream holds a job's output until it is read. One goroutine at a time may
// call Next; Stop and Close may be called from any.
type Stream struct{}

// Next waits for output and returns all that there is. After the last it
// returns [io.EOF], or the error that ended the job.
//
// The next call reuses the slices Scores and Tokens. Top and Embedding may be
// kept.
func (s *Stream) Next() (Output, error) { return Output{}, ErrClosed }

// Stop ends one sample while the others go on. Later calls of Next return none
// of its tokens.
func (s *Stream) Stop(int) {}

// Close cancels what remains of the job. It may be called again, and is not
// needed once Next has returned an error.
func (s *Stream) Close() {}
