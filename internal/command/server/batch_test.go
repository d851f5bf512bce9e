package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/gpt"
	"github.com/gptpipe/gptpipe/model"
)

// distinctPrompts returns a list of prompts that share no prefix.
func distinctPrompts(count, tokens int) string {
	prompts := make([]string, count)
	for i := range prompts {
		prompts[i] = fmt.Sprintf("[%d,%d,%s", i%256, i/256, listOf("1", tokens-2)[1:])
	}
	return "[" + strings.Join(prompts, ",") + "]"
}

// cyclesOf sends a request whose prompt has a length of its own, and returns the
// cycles from its arrival in the model to its end.
func (f *fixture) cyclesOf(m *gpt.Model, promptTokens, newTokens int) (cycles int) {
	f.Helper()
	profiler, err := m.StartProfile(f.Context(), &gpt.ProfileOptions{Bandwidth: 1, Telemetry: "off", MaxSpans: 1 << 22})
	check(f, err)
	f.expect(completionsPath, fmt.Sprintf(`{"prompt":%s,"max_tokens":%d,"ignore_eos":true}`, listOf("300", promptTokens), newTokens),
		http.StatusOK, fmt.Sprintf(`"completion_tokens":%d`, newTokens))
	profile := profiler.Stop()
	for _, request := range profile.Requests {
		for _, cycle := range profile.Cycles {
			if request.PromptTokens == promptTokens && cycle.Planned >= request.Queued && cycle.Planned <= request.Ended {
				cycles++
			}
		}
	}
	if cycles < newTokens || profile.DroppedSpans > 0 {
		f.Fatalf("the profile has %d cycles of the request, and dropped %d spans", cycles, profile.DroppedSpans)
	}
	return cycles
}

func TestALargeRequestDoesNotHoldUpAnother(t *testing.T) {
	const (
		samples = `{"prompt":[1,2],"n":2048,"max_tokens":200,"ignore_eos":true}`
		harness = `,"echo":true,"logprobs":1,"max_tokens":1,"temperature":0}`
	)
	for name, c := range map[string]struct {
		path, large                   string
		promptTokens, newTokens, most int // of the other request; cycles
	}{
		"2,048 samples":     {completionsPath, samples, 1, 4, 12},
		"prompts to score":  {completionsPath, `{"prompt":` + distinctPrompts(1024, 1024) + harness, 1, 4, 12},
		"prompts to embed":  {embeddingsPath, `{"input":` + distinctPrompts(1024, 1024) + "}", 1, 4, 12},
		"a long prompt":     {completionsPath, `{"prompt":` + distinctPrompts(1024, 900) + harness, 1000, 1, 16},
		"prompts that last": {completionsPath, `{"prompt":` + distinctPrompts(2048, 3) + `,"max_tokens":1000,"ignore_eos":true}`, 1, 100, 108},
	} {
		t.Run(name, func(t *testing.T) {
			m := openLong(t, gpt.Options{})
			f := start(t, m, Options{})
			for large := 1; large <= 2; large++ {
				_, cancel := f.begin(c.path, c.large)
				defer cancel()
				f.awaitMetric(waiting, float64(large))
				before := m.Stats().Cycles
				f.await("the large request start", func() bool { return m.Stats().Cycles > before+4 })
				cycles := f.cyclesOf(m, c.promptTokens, c.newTokens)
				t.Logf("%d cycles behind %d", cycles, large)
				if cycles > c.most || f.metric(waiting) != float64(large) {
					t.Errorf("want at most %d, with the large requests still waiting", c.most)
				}
			}
		})
	}
}

// This is how lm-evaluation-harness scores the options of multiple-choice questions.
func TestPromptsOfARequestComputeTheirCommonPrefixOnce(t *testing.T) {
	const prompts, prefix, own = 32, 960, 20
	ids := func(question, option int) string {
		return "[" + strings.Repeat(fmt.Sprint(question, ","), prefix) + listOf(fmt.Sprint(100+option), own)[1:]
	}
	text := func(_, option int) string {
		return fmt.Sprintf(`"%s%0*d"`, strings.Repeat("?", prefix), own, option)
	}
	for name, c := range map[string]struct {
		prompt               func(question, option int) string
		questions, newTokens int
	}{
		"ids":             {ids, 1, 1},
		"no new tokens":   {ids, 1, 0},
		"eight questions": {ids, 8, 1},
		"text":            {text, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			list, options := make([]string, prompts), prompts/c.questions
			for i := range list {
				list[i] = c.prompt(i/options, i%options)
			}
			m := openLong(t, gpt.Options{})
			body := fmt.Sprintf(`{"prompt":[%s],"echo":true,"logprobs":1,"max_tokens":%d}`, strings.Join(list, ","), c.newTokens)
			start(t, m, Options{}).expect(completionsPath, body, http.StatusOK, fmt.Sprintf(`"prompt_tokens":%d,`, prompts*(prefix+own)))

			// The prefix's last page scores a token that differs. And this model is so quick
			// that a call may end before the next one's goroutine has started.
			const late = 3
			stats, most := m.Stats(), (c.questions+late)*prefix+prompts*(own+m.Info().PageTokens)
			computed := int(stats.PromptTokens - stats.ReusedTokens)
			if t.Logf("%d of %d rows were computed", computed, stats.PromptTokens); computed > most {
				t.Errorf("want at most %d", most)
			}
		})
	}
}

func TestBatchesShareTheSlots(t *testing.T) {
	m, l, one := newServedModel(openLong(t, gpt.Options{})), load{maxWaiting: DefaultMaxWaiting}, callSize{rows: 1, samples: 1}
	enter := func() *ticket {
		ticket, err := l.enter(m, maxSequences)
		check(t, err)
		return ticket
	}
	fill := func(ticket *ticket, size callSize) (calls []func()) {
		for len(calls) < maxSequences && ticket.mayCall(size) {
			_, returned := ticket.call(size)
			calls = append(calls, returned)
		}
		return calls
	}
	first := enter()
	alone, second := fill(first, one), enter()
	// The model is idle, as if the first one's client were slow. So one call may try it.
	if beside := fill(second, one); len(alone) != 60 || len(beside) != 1 {
		t.Fatalf("of 64 slots, a batch gets %d alone, and the next %d", len(alone), len(beside))
	}
	for _, returned := range alone {
		returned()
		fill(first, one)
		fill(second, one)
	}
	if first.slots != 30 || second.slots != 30 {
		t.Errorf("after a turnover they have %d and %d", first.slots, second.slots)
	}
	if texts := fill(enter(), callSize{rows: 8}); len(texts) != (m.info.QueueDepth+2)*m.info.MaxRows/8 {
		t.Errorf("%d texts of 8 tokens are embedded at once", len(texts))
	}
}

func TestStreamsWithWorkThatHasNotStartedAreWaiting(t *testing.T) {
	const streams, limit = 30, 4
	for name, body := range map[string]string{
		"prompts": `{"stream":true,"max_tokens":1000,"ignore_eos":true,"prompt":` + listOf("[1]", 2048) + "}",
		"samples": endless,
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, openLong(t, gpt.Options{}), Options{MaxWaiting: limit})
			for i := range streams {
				client := f.post(completionsPath, body)
				defer client.Close()
				if status := f.status(client); status != map[bool]int{true: http.StatusOK, false: http.StatusTooManyRequests}[i < limit] {
					t.Fatalf("stream %d got %d", i, status)
				}
			}
			if got := f.metric(waiting); got != limit {
				t.Errorf("the gauge reads %g", got)
			}
		})
	}
}

func TestChatsWithNoLimitRunTogetherInASmallKVCache(t *testing.T) {
	const chats = 24
	info := openLong(t, gpt.Options{}).Info()
	m := openLong(t, gpt.Options{KVBytes: 3 * info.PageBytes * int64(info.Model.Context/info.PageTokens), NoPrefixReuse: true})
	f := start(t, m, Options{})
	profiler, err := m.StartProfile(t.Context(), &gpt.ProfileOptions{Bandwidth: 1, Telemetry: "off", MaxSpans: 1 << 22})
	check(t, err)
	var replies []<-chan reply
	for range chats {
		done, cancel := f.begin(chatPath, `{"messages":[{"role":"user","content":"a"}],"ignore_eos":true,"logit_bias":{"0":100}}`)
		defer cancel()
		replies = append(replies, done)
	}
	for _, done := range replies {
		if r := <-done; !strings.Contains(r.body, `"total_tokens":1025`) || !strings.Contains(r.body, strings.Repeat("!", 1000)) {
			t.Fatalf("got %d %.300s", r.status, r.body)
		}
	}
	most := 0
	for _, cycle := range profiler.Stop().Cycles {
		most = max(most, cycle.DecodeRows)
	}
	preemptions := f.metric("gptpipe_preemptions_total")
	t.Logf("%d ran at once, with %g pre-emptions", most, preemptions)
	if most < chats/2 || preemptions == 0 || int64(preemptions) != m.Stats().Preemptions {
		t.Errorf("want far more than the 3 whose contexts fit; the model counts %d pre-emptions", m.Stats().Preemptions)
	}
}

func TestSamplesThatAreDividedAmongCallsAreTheSame(t *testing.T) {
	const body = `{"prompt":["Once",[1,2,3]],"n":150,"seed":7,"temperature":2,"max_tokens":30,"stop":"e","echo":true,"logprobs":20}`
	var replies []string
	for memory, calls := range map[int64]int64{DefaultMemoryBytes: 1, 16 * mib: 3} {
		m := openFable(t)
		r := start(t, m, Options{MemoryBytes: memory}).expect(completionsPath, body, http.StatusOK, `"prompt_tokens":4,`)
		if got := m.Stats().PromptTokens; got != 4*calls || !json.Valid([]byte(r.body)) {
			t.Errorf("%d prompt tokens were run, want %d calls for each prompt", got, calls)
		}
		_, choices, _ := strings.Cut(r.body, `"choices"`)
		replies = append(replies, choices)
	}
	if replies[0] != replies[1] {
		t.Error("the replies differ")
	}
}

func TestALargeReplyIsWrittenAsItIsMadeAndALateFailureBreaksIt(t *testing.T) {
	checkpoint, err := model.Random(model.Config{Vocab: 512, Context: 1024, Width: 64, Heads: 2, Blocks: 1, Inner: 64, Epsilon: 1e-5}, 1)
	check(t, err)
	m, err := gpt.New(t.Context(), checkpoint, &gpt.Options{Device: "cpu", Threads: 1})
	check(t, err)
	defer m.Close()
	f := start(t, m, Options{})
	response, err := f.send(t.Context(), completionsPath, `{"prompt":`+distinctPrompts(2048, 500)+`,"max_tokens":0,"echo":true,"logprobs":20}`)
	check(t, err)
	defer response.Body.Close()
	f.awaitQuiet(m)
	if done := m.Stats().PromptTokens; response.StatusCode != http.StatusOK || done > 500*2048/8 {
		t.Errorf("status %d, and the model is %d tokens ahead of a client that has read none", response.StatusCode, done)
	}
	check(t, m.Close())
	if _, err := io.Copy(io.Discard, response.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the reply ended with %v", err)
	}
	f.awaitMetric(`gptpipe_requests_total{route="/v1/completions",status="503"}`, 1)
}
