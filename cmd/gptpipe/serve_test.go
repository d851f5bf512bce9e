package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

// serveInBackground returns the server's URL, and a function that stops it as a
// signal does and returns its exit status.
func serveInBackground(t *testing.T, args ...string) (url string, stop func() int) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	log, stderr := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer stderr.Close()
		status <- run(ctx, onFable("serve", append(args, "--listen", "127.0.0.1:0", "--json")...), nil, io.Discard, stderr)
	}()
	line, _ := bufio.NewReader(log).ReadString('\n')
	go io.Copy(io.Discard, log) //nolint:errcheck // ends with the pipe
	var listening struct{ URL string }
	if err := json.Unmarshal([]byte(line), &listening); err != nil {
		t.Errorf("the log starts with %q", line)
	}
	return listening.URL, func() int {
		cancel()
		return <-status
	}
}

func TestServeTakesItsKeyFromTheFlagBeforeTheEnvironment(t *testing.T) {
	t.Setenv(apiKeyVariable, "environment")
	for want, args := range map[string][]string{"environment": {"--name", "tale"}, "flag": {"--name", "tale", "--api-key", "flag"}} {
		url, stop := serveInBackground(t, args...)
		for _, key := range []string{"environment", "flag"} {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url+"/v1/models/tale", nil)
			request.Header.Set("Authorization", "Bearer "+key)
			request.Close = true
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			response.Body.Close()
			if (response.StatusCode == http.StatusOK) != (key == want) {
				t.Errorf("with %q the key %q got %s", args, key, response.Status)
			}
		}
		if status := stop(); status != 0 {
			t.Errorf("the exit status is %d", status)
		}
	}
}

func TestServeNamesWhatKeepsItFromStarting(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	for _, c := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{"--listen", "8080"}, exitUsage, "host:port"},
		{[]string{"--api-key", ""}, exitUsage, "key is empty"},
		{[]string{"--drain-timeout", "0"}, exitUsage, "--drain-timeout"},
		{[]string{"--listen", taken.Addr().String()}, exitFailure, "another address"},
		{[]string{"-m", "./absent"}, exitFailure, "absent"},
	} {
		got := execute(t, "", onFable("serve", append([]string{"--listen", "127.0.0.1:0"}, c.args...)...)...)
		if got.status != c.status || !strings.Contains(got.stderr, c.says) {
			t.Errorf("%q gave %+v, want status %d saying %q", c.args, got, c.status, c.says)
		}
	}
	if help := succeed(t, "", "serve", "--help"); !strings.Contains(help, `(default "127.0.0.1:8080")`) {
		t.Errorf("the default address is not loopback: %s", help)
	}
}
