package gpt

import (
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/pipe"
)

// BenchmarkTextCostOfAToken measures what this package adds to the pipe's work
// on one token. A GPU leaves a microsecond for a scored token.
func BenchmarkTextCostOfAToken(b *testing.B) {
	m, err := Open(b.Context(), "testdata/fable", &Options{Device: "cpu"})
	if err != nil {
		b.Fatal(err)
	}
	defer m.Close()
	text := strings.Repeat("Once upon a time a fox slept under a green tree. A crow sang: 你好! ", 1000)
	ids, err := m.Encode(text)
	if err != nil {
		b.Fatal(err)
	}
	for name, stops := range map[string][]string{"generated": nil, "generated with stops": {"\n\n", "green bush", "User:", "END"}} {
		b.Run(name, func(b *testing.B) {
			g, err := m.newGeneration(&Request{Stop: stops})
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
			for range m.tokens(passage{text: text}) { //nolint:revive // making the tokens is the work
			}
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(ids)), "ns/op")
	})
}
