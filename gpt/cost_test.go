package gpt

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/pipe"
)

const sentence = " Once upon a time a fox slept under a green tree. A crow sang: 你好!"

// BenchmarkTextCostOfAToken measures what this package adds to the pipe's work
// on one token. A GPU leaves a microsecond for a scored token.
func BenchmarkTextCostOfAToken(b *testing.B) {
	m, err := Open(b.Context(), "testdata/fable", &Options{Device: "cpu"})
	if err != nil {
		b.Fatal(err)
	}
	defer m.Close()
	text := strings.Repeat(sentence, 1000)
	ids, err := m.Encode(text)
	if err != nil {
		b.Fatal(err)
	}
	for name, stops := range map[string][]string{"generated": nil, "generated with stops": {"\n\n", "green bush", "User:", "END"}} {
		b.Run(name, func(b *testing.B) {
			g, err := m.newGeneration(b.Context(), &Request{Stop: stops})
			if err != nil {
				b.Fatal(err)
			}
			for i := 0; b.Loop(); i++ {
				g.chunk(g.sample(0), pipe.Token{ID: ids[i%len(ids)]})
			}
		})
	}
	b.Run("tokenized for scoring", func(b *testing.B) {
		for b.Loop() {
			for range m.tokens(b.Context(), passage{text: text}) { //nolint:revive // making the tokens is the work
			}
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(ids)), "ns/op")
	})
}

// BenchmarkScoreALongText shows that the time for a token, and the live heap,
// do not grow with the text.
func BenchmarkScoreALongText(b *testing.B) {
	m, err := Open(b.Context(), "testdata/fable", &Options{Device: "cpu", Threads: 1})
	if err != nil {
		b.Fatal(err)
	}
	defer m.Close()
	text := strings.Repeat(sentence, 10_000)
	for _, size := range []int{len(text) / 10, len(text)} {
		b.Run(fmt.Sprint(size, " bytes"), func(b *testing.B) {
			var tokens int
			var memory runtime.MemStats
			for b.Loop() {
				for token, err := range m.Score(b.Context(), ScoreRequest{Text: text[:size]}) {
					if err != nil {
						b.Fatal(err)
					}
					if tokens++; token.Offset == size-len(sentence) {
						runtime.GC()
						runtime.ReadMemStats(&memory)
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(tokens), "ns/token")
			b.ReportMetric(float64(memory.HeapAlloc), "live-bytes")
		})
	}
}
