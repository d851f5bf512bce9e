package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	maxAttempts = 4           // in a row that gain nothing
	maxWait     = time.Minute // a hub that asks for longer is reported, not waited for
)

// transientError is a failure that may pass.
type transientError struct {
	error
	wait time.Duration // what the hub asked for, or zero
}

func (e transientError) Unwrap() error { return e.error }

// fileError is a 404 that does not blame the repository or the revision.
type fileError struct{ error }

func (e fileError) Unwrap() error { return e.error }

// absentError is the hub's word that a commit has no such file.
type absentError struct{ error }

func (e absentError) Unwrap() error { return e.error }

// retry repeats attempt while it fails with a transientError. An attempt that
// advanced starts the count again, so a poor line gets any file in the end.
func (r *remote) retry(ctx context.Context, attempt func() (advanced bool, err error)) error {
	for failures := 0; ; failures++ {
		advanced, err := attempt()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if advanced {
			failures = 0
		}
		transient, ok := errors.AsType[transientError](err)
		if !ok || failures+1 == maxAttempts || transient.wait > maxWait {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(max(transient.wait, r.backoff<<failures)):
		}
	}
}

// unreachable explains a request that got no answer. Only a connection that was
// made and then broke is tried again: with no network the user hears at once.
func unreachable(ctx context.Context, host string, cause error) error {
	if wrapper, ok := errors.AsType[*url.Error](cause); ok {
		cause = wrapper.Err // the address may carry a signature
	}
	operation, ok := errors.AsType[*net.OpError](cause)
	broke := ok && (operation.Op == "read" || operation.Op == "write") ||
		errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF)
	err := fmt.Errorf("%w at %s, and the model is not cached: %w; "+
		"check the network and HTTPS_PROXY, or name a local folder", ErrUnreachable, host, cmp.Or(context.Cause(ctx), cause))
	if broke {
		return transientError{error: err}
	}
	return err
}

// refusal explains an answer that is not the file.
func (r *remote) refusal(response *http.Response, revision, name string) error {
	status, code := response.StatusCode, response.Header.Get("X-Error-Code")
	message := response.Header.Get("X-Error-Message")
	switch {
	case code == "EgressLimitReached":
		return fmt.Errorf("%w (HTTP %d): the account has used up its download allowance%s", ErrRateLimited, status, quote(message))
	case code == "GatedRepo":
		return fmt.Errorf("%w (HTTP %d): the model is gated; accept its terms at %s/%s and set HF_TOKEN",
			ErrDenied, status, r.origin.Redacted(), r.repo)
	case status == http.StatusUnauthorized && r.Token == "":
		// The hub does not tell strangers whether a repository exists.
		return fmt.Errorf("%w (HTTP 401): check the model's name, or set HF_TOKEN if it is private", ErrDenied)
	case status == http.StatusUnauthorized && code != "RepoNotFound":
		return fmt.Errorf("%w (HTTP 401): the token was refused; renew or unset HF_TOKEN, or run \"hf auth login\"", ErrDenied)
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%w (HTTP %d) to %s: check the model's name, and that HF_TOKEN may read it%s",
			ErrDenied, status, name, quote(message))
	case code == "RepoNotFound":
		return fmt.Errorf("the model was %w (HTTP %d); check its name", ErrNotFound, status)
	case code == "RevisionNotFound":
		return fmt.Errorf("revision %q was %w (HTTP %d)", revision, ErrNotFound, status)
	case status == http.StatusNotFound:
		err := fileError{fmt.Errorf("%s was %w (HTTP 404); check the model's name and revision, "+
			"and name a GGUF file as org/name/file.gguf", name, ErrNotFound)}
		if code == "EntryNotFound" {
			return absentError{err}
		}
		return err
	case status == http.StatusTooManyRequests:
		wait, when := askedWait(response), "later"
		if wait > 0 {
			when = "in " + wait.String()
		}
		return transientError{fmt.Errorf("%w (HTTP 429): try again %s; HF_TOKEN raises the limit", ErrRateLimited, when), wait}
	case status >= http.StatusInternalServerError || status == http.StatusRequestTimeout:
		return transientError{fmt.Errorf("%w: HTTP %d for %s; try again later", ErrUnreachable, status, name), askedWait(response)}
	case status >= http.StatusBadRequest:
		return fmt.Errorf("%w (HTTP %d) to %s%s", ErrDenied, status, name, quote(message))
	}
	return fmt.Errorf("%w: unexpected HTTP %d for %s", ErrCorrupt, status, name)
}

// quote passes on the hub's own explanation, if it gave one.
func quote(message string) string {
	if message == "" {
		return ""
	}
	return fmt.Sprintf("; the hub says %.300q", message)
}

// askedWait reads Retry-After, or the hub's own `RateLimit: "api";r=0;t=55`. That
// is on every answer, and asks for a wait only when no requests remain.
func askedWait(response *http.Response) time.Duration {
	asked := response.Header.Get("Retry-After")
	if date, err := http.ParseTime(asked); err == nil {
		return max(0, time.Until(date).Round(time.Second))
	}
	if response.StatusCode == http.StatusTooManyRequests {
		_, reset, _ := strings.Cut(strings.ReplaceAll(response.Header.Get("RateLimit"), " ", ""), ";r=0;t=")
		asked = cmp.Or(reset, asked)
	}
	seconds, _ := strconv.ParseInt(asked, 10, 32) // saturates
	return time.Duration(max(0, seconds)) * time.Second
}
