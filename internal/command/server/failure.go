package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/gptpipe/gptpipe/gpt"
)

// statusGone is nginx's status for a client that left. It shows in logs and metrics.
const statusGone = 499

var (
	errLoading  = errors.New("the model is still loading")
	errStopping = errors.New("the server is shutting down")
	errGone     = errors.New("the client has left or stopped reading")
)

// A failure is an error as OpenAI's API reports it.
type failure struct {
	status  int
	message string
	param   string // the field at fault, or ""
	code    string // or ""
}

func (f *failure) Error() string { return f.message }

// invalid returns a 400 whose message starts with the field's name, if there is one.
func invalid(field, format string, args ...any) *failure {
	message := fmt.Sprintf(format, args...)
	if field != "" {
		message = field + " " + message
	}
	return &failure{status: http.StatusBadRequest, message: message, param: field}
}

// tooLarge returns a 413.
func tooLarge(format string, args ...any) *failure {
	return &failure{status: http.StatusRequestEntityTooLarge, code: "request_too_large", message: fmt.Sprintf(format, args...)}
}

func (f *failure) withCode(code string) *failure {
	f.code = code
	return f
}

const codeTooLong = "context_length_exceeded"

// asFailure picks an error's status. Clients retry 429 and 5xx, so those are for
// faults that are not the request's.
func asFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	for _, kind := range []struct {
		err    error
		status int
		code   string
	}{
		{gpt.ErrTooLong, http.StatusBadRequest, codeTooLong},
		{gpt.ErrInvalid, http.StatusBadRequest, ""},
		{gpt.ErrUnsupported, http.StatusBadRequest, ""},
		{gpt.ErrBusy, http.StatusTooManyRequests, "rate_limit_exceeded"},
		{gpt.ErrDeviceLost, http.StatusServiceUnavailable, "device_lost"},
		{gpt.ErrClosed, http.StatusServiceUnavailable, "shutting_down"},
		{errStopping, http.StatusServiceUnavailable, "shutting_down"},
		{errLoading, http.StatusServiceUnavailable, "model_loading"},
		{errGone, statusGone, ""},
		{context.Canceled, statusGone, ""},
	} {
		if errors.Is(err, kind.err) {
			return &failure{status: kind.status, message: err.Error(), code: kind.code}
		}
	}
	return &failure{status: http.StatusInternalServerError, message: err.Error()}
}

func (f *failure) body() any {
	kind := "invalid_request_error"
	if f.status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	} else if f.status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return map[string]any{"error": map[string]any{
		"message": f.message, "type": kind, "param": orNull(f.param), "code": orNull(f.code),
	}}
}

// orNull makes JSON's null of an empty string.
func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
