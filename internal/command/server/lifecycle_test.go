package server

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

const brief = `{"prompt": [1], "max_tokens": 1}`

func TestProbesAnswerWhileTheModelLoads(t *testing.T) {
	impatient := start(t, nil, Options{}, func(t *timeouts) { t.loading = time.Millisecond })
	impatient.expect(completionsPath, brief, http.StatusServiceUnavailable, "model_loading")

	f := start(t, nil, Options{}, func(t *timeouts) { t.loading = patience })
	early, cancel := f.begin(completionsPath, brief)
	defer cancel()
	f.expect("/healthz", "", http.StatusOK, "ok")
	f.expect("/metrics", "", http.StatusOK, "go_goroutines")
	f.expect("/readyz", "", http.StatusServiceUnavailable, "model_loading")
	f.server.SetModel(openFable(t))
	f.expect("/readyz", "", http.StatusOK, "ok")
	if r := <-early; r.status != http.StatusOK {
		t.Errorf("a request that came early gave %+v", r)
	}
}

func TestTheWaitLimitCountsRequestsAndThenGives429(t *testing.T) {
	f := start(t, openNarrow(t), Options{MaxWaiting: 3})
	_, cancelRunning := f.begin(completionsPath, endless)
	defer cancelRunning()
	f.awaitTokens()
	if used := f.metric("vllm:kv_cache_usage_perc"); used <= 0 || used > 1 {
		t.Errorf("the KV use is %g", used)
	}

	f.awaitMetric(waiting, 1) // most of its samples have not started

	// Short calls, and those that do not sample, would not wait.
	batch, cancelBatch := f.begin(completionsPath, `{"prompt": [[1], [2], [3], [4]], "n": 3, "max_tokens": 30}`)
	defer cancelBatch()
	_, cancelQueued := f.begin(completionsPath, endless)
	f.awaitMetric(waiting, 3)
	if r := f.expect(completionsPath, brief, http.StatusTooManyRequests, "rate_limit_error"); r.header.Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}
	f.expect(embeddingsPath, `{"input": [1]}`, http.StatusTooManyRequests, "rate_limit_exceeded")

	cancelQueued()
	f.awaitMetric(waiting, 2)
	cancelRunning()
	if r := <-batch; r.status != http.StatusOK || !strings.Contains(r.body, `"index":11`) {
		t.Errorf("the request that waited gave %+v", r)
	}
}

func TestADisconnectCancelsWorkInEveryPhase(t *testing.T) {
	prompts := listOf(listOf("1", 1000), 500)
	for name, c := range map[string]struct{ path, body string }{
		"streaming":     {completionsPath, endless},
		"not streaming": {completionsPath, strings.Replace(endless, `"stream": true`, `"stream": false`, 1)},
		"prefill":       {completionsPath, `{"prompt": ` + prompts + `, "max_tokens": 1}`},
		"scoring":       {completionsPath, `{"prompt": ` + prompts + `, "max_tokens": 0, "echo": true, "logprobs": 1}`},
		"embedding":     {embeddingsPath, `{"input": ` + prompts + `}`},
	} {
		t.Run(name, func(t *testing.T) {
			m := openNarrow(t)
			f := start(t, m, Options{})
			_, cancel := f.begin(c.path, c.body)
			f.awaitMetric(running, 1)
			cancel()
			f.awaitMetric(`gptpipe_requests_total{route="`+c.path+`",status="499"}`, 1)
			f.awaitMetric(running, 0)
			if stats := m.Stats(); stats.Waiting+stats.PagesUsed > 0 || stats.PromptTokens+stats.GeneratedTokens >= 500*1000 {
				t.Errorf("the work went on: %+v", stats)
			}
		})
	}
}

func TestSlowClientsAreCutOff(t *testing.T) {
	const short = 100 * time.Millisecond
	for name, c := range map[string]struct {
		timeout    func(*timeouts)
		sent, gets string
	}{
		"header": {func(t *timeouts) { t.header = short }, "POST /v1/completions HTTP/1.1\r\n", ""},
		"body":   {func(t *timeouts) { t.request = short }, postHeader(100) + "{", "HTTP/1.1 408"},
		"idle":   {func(t *timeouts) { t.idle = short }, postHeader(len(brief)) + brief, "HTTP/1.1 200"},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, openFable(t), Options{}, func(t *timeouts) { *t = timeouts{time.Hour, time.Hour, time.Hour, time.Hour, 0} }, c.timeout)
			if got, err := io.ReadAll(f.dial(c.sent)); err != nil || !strings.HasPrefix(string(got), c.gets) {
				t.Errorf("got %q, %v; want %q and the end", got, err, c.gets)
			}
		})
	}
}

func TestAStreamOutlivesTheTimeoutsOnlyWhileItIsRead(t *testing.T) {
	const timeout = time.Second
	f := start(t, openNarrow(t), Options{}, func(t *timeouts) { t.request, t.write = timeout, timeout })
	connection := f.dial(postHeader(len(endless)) + endless)
	for end := time.Now().Add(timeout * 3 / 2); time.Now().Before(end); {
		_, err := connection.Read(make([]byte, 1<<16))
		check(t, err)
	}
	if f.metric(abandoned) > 0 || f.metric(running) == 0 {
		t.Error("a stream that was being read was cut off")
	}
	f.awaitMetric(abandoned, 1)
	f.awaitMetric(running, 0)
}

// upload starts a request and returns a function that completes it. The server has
// taken the request by then, since it has asked for the body.
func (f *fixture) upload(body string) (finish func() reply) {
	connection := f.dial(strings.Replace(postHeader(len(body)), "Host:", "Expect: 100-continue\r\nHost:", 1))
	reader := bufio.NewReader(connection)
	next := func() reply {
		r, err := readReply(http.ReadResponse(reader, nil))
		check(f, err)
		return r
	}
	next()
	return func() reply {
		_, err := io.WriteString(connection, body)
		check(f, err)
		return next()
	}
}

func (f *fixture) stopInBackground() <-chan error {
	stopped := make(chan error, 1)
	go func() { stopped <- f.stop() }()
	return stopped
}

// awaitStatus bears with the errors of idle connections that a drain closes.
func (f *fixture) awaitStatus(path, body string, status int) {
	f.await(path+" give "+http.StatusText(status), func() bool {
		r, _ := readReply(f.send(f.Context(), path, body))
		return r.status == status
	})
}

func TestADrainFinishesWhatItTookAndTakesNoMore(t *testing.T) {
	f := start(t, openFable(t), Options{DrainDelay: time.Hour}) // not waited, as no router has asked
	finish := f.upload(`{"prompt": "Once upon a time", "max_tokens": 60, "temperature": 0, "stream": true}`)
	stopped := f.stopInBackground()
	f.awaitStatus(completionsPath, brief, http.StatusServiceUnavailable)
	f.awaitStatus("/readyz", "", http.StatusServiceUnavailable)
	f.awaitStatus("/healthz", "", http.StatusOK)
	if r := finish(); !strings.HasSuffix(r.body, `"finish_reason":"stop"}]}`+"\n\ndata: [DONE]\n\n") {
		t.Errorf("the request in flight gave %+v", r)
	}
	check(t, <-stopped)
}

func TestADrainGivesARouterTimeToNotice(t *testing.T) {
	f := start(t, openFable(t), Options{DrainDelay: 2 * time.Second})
	f.expect("/readyz", "", http.StatusOK, "ok")
	stopped := f.stopInBackground()
	f.awaitStatus("/readyz", "", http.StatusServiceUnavailable)
	f.expect(completionsPath, brief, http.StatusOK, "choices")
	check(t, <-stopped)
}

func TestALateFailureIsAnEvent(t *testing.T) {
	for name, end := range map[string]func(*fixture){
		"a drain runs out of time": func(f *fixture) { f.stopInBackground() },
		// Stats.Err and every call report a closed model as they do a lost device.
		"the model fails": func(f *fixture) {
			check(f, f.server.model.Load().Close())
			f.expect("/readyz", "", http.StatusServiceUnavailable, "server_error")
			f.expect("/healthz", "", http.StatusServiceUnavailable, "server_error")
			f.expect(completionsPath, endless, http.StatusServiceUnavailable, "server_error")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, openNarrow(t), Options{DrainTimeout: time.Millisecond})
			done, cancel := f.begin(completionsPath, endless)
			defer cancel()
			f.awaitTokens()
			end(f)
			events := strings.Split(strings.TrimSpace((<-done).body), "\n\n")
			if last := events[len(events)-1]; !strings.HasPrefix(last, `data: {"error":{"code":"shutting_down"`) {
				t.Errorf("the stream ended with %s", last)
			}
		})
	}
}
