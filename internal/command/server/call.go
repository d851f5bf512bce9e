package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"
)

const (
	maxBodyBytes  = 8 << 20
	maxWriteBytes = 64 << 10 // under one deadline, so that a slow reader is no stalled one
)

// A call is one request and its reply. As a ResponseWriter it puts a deadline on
// every write.
type call struct {
	http.ResponseWriter
	control      *http.ResponseController
	writeTimeout time.Duration

	request *http.Request
	model   *servedModel // nil for a probe
	id      string
	start   time.Time

	status int // for the log: a late failure replaces the 200 that was sent
	usage  usage

	begun, streaming bool
	buffer           bytes.Buffer
}

type usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
}

func (u *usage) add(prompt, completion int) {
	u.Prompt += prompt
	u.Completion += completion
	u.Total += prompt + completion
}

func newCall(w http.ResponseWriter, r *http.Request, writeTimeout time.Duration) *call {
	c := &call{
		ResponseWriter: w, control: http.NewResponseController(w), writeTimeout: writeTimeout,
		request: r, id: rand.Text(), start: time.Now(), status: http.StatusOK,
	}
	c.Header().Set("X-Request-Id", c.id)
	c.Header().Set("X-Content-Type-Options", "nosniff")
	return c
}

// readBody reads the request's JSON object. Having read to the end is also what
// makes net/http watch for a disconnect.
func (c *call) readBody() (*object, error) {
	tooLarge := &failure{status: http.StatusRequestEntityTooLarge, code: "request_too_large",
		message: fmt.Sprintf("the body is over the limit of %d MiB", maxBodyBytes>>20)}
	if c.request.ContentLength > maxBodyBytes {
		return nil, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(c.ResponseWriter, c.request.Body, maxBodyBytes))
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return nil, tooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, &failure{status: http.StatusRequestTimeout, message: "the body took too long to arrive"}
	case err != nil:
		return nil, invalid("", "the body broke off: %v", err)
	}
	o := parseBody(body)
	return o, o.err()
}

func (c *call) Write(data []byte) (written int, err error) {
	c.begun = true
	for part := range slices.Chunk(data, maxWriteBytes) {
		c.renewDeadline()
		n, err := c.ResponseWriter.Write(part)
		if written += n; err != nil {
			return written, errors.Join(errGone, err)
		}
	}
	return written, nil
}

func (c *call) flush() error {
	c.renewDeadline()
	if err := c.control.Flush(); err != nil {
		return errors.Join(errGone, err)
	}
	return nil
}

func (c *call) renewDeadline() {
	_ = c.control.SetWriteDeadline(time.Now().Add(c.writeTimeout)) // a closed connection fails the write too
}

// encode fills the buffer with a prefix and one line of JSON.
func (c *call) encode(prefix string, value any) error {
	c.buffer.Reset()
	c.buffer.WriteString(prefix)
	encoder := json.NewEncoder(&c.buffer)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// reply sends the whole reply, with the call's status.
func (c *call) reply(value any) error {
	if err := c.encode("", value); err != nil {
		return err
	}
	c.Header().Set("Content-Type", "application/json")
	c.Header().Set("Content-Length", strconv.Itoa(c.buffer.Len()))
	c.WriteHeader(c.status)
	_, err := c.Write(c.buffer.Bytes())
	return err
}

// event adds a server-sent event. The first commits the reply to status 200.
func (c *call) event(value any) error {
	if err := c.encode("data: ", value); err != nil {
		return err
	}
	if !c.streaming {
		c.streaming = true
		c.Header().Set("Content-Type", "text/event-stream")
		c.Header().Set("Cache-Control", "no-cache")
		c.Header().Set("X-Accel-Buffering", "no")
	}
	c.buffer.WriteByte('\n')
	_, err := c.Write(c.buffer.Bytes())
	return err
}

// fail tells the client of an error, in whatever way is still open.
func (c *call) fail(err error) {
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(c.request.Context()), errStopping) {
		err = errStopping
	}
	f := asFailure(err)
	c.status = f.status
	switch {
	case c.streaming:
		_ = c.event(f.body())
	case !c.begun:
		if f.status == http.StatusTooManyRequests || f.status == http.StatusServiceUnavailable {
			c.Header().Set("Retry-After", "1")
		}
		if c.reply(f.body()) == nil && f.status == http.StatusRequestEntityTooLarge {
			c.discardBody()
		}
	}
}

// discardBody lets a client finish sending, for a moment. Many read no reply until
// they have, and would see a reset connection in place of it.
func (c *call) discardBody() {
	if c.flush() == nil && c.control.SetReadDeadline(time.Now().Add(2*time.Second)) == nil {
		_, _ = io.Copy(io.Discard, c.request.Body)
	}
}
