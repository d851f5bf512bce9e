package gpt

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestOnlyWhatMayChangeIsHeld(t *testing.T) {
	for _, test := range []struct {
		name                 string
		stops, tokens, texts []string
	}{
		{"an incomplete tail", nil, []string{"a\xf0\x9f", "\x8c", "\xb3b\xc3", "\xa9"}, []string{"a", "", "🌳b", "é"}},
		{"bytes that can never be valid", nil, []string{"\x9f", "\xf0\x9fb", "\xff", "c"}, []string{"\x9f", "\xf0\x9fb", "\xff", "c"}},
		{"a tail at the end", nil, []string{"a\xf0", "\x9f"}, []string{"a", "\xf0\x9f"}},
		{"the start of a stop", []string{"een tre"}, []string{" green", " tree"}, []string{" gr", ""}},
		{"a false start", []string{"END"}, []string{"xE", "N", "E", "N"}, []string{"x", "", "EN", "EN"}},
		{"a stop that overlaps itself", []string{"aab"}, []string{"a", "a", "a", "b"}, []string{"", "", "a", ""}},
	} {
		t.Run(test.name, func(t *testing.T) {
			stops, _ := checkStops(test.stops)
			stream := textStream{stops: stops}
			var got []string
			for i, token := range test.tokens {
				text, _ := stream.add(token, i == len(test.tokens)-1)
				got = append(got, text)
			}
			if !slices.Equal(got, test.texts) {
				t.Errorf("got %q, want %q", got, test.texts)
			}
		})
	}
}

// The reference searches the whole text again after every token.
func TestStreamingEqualsSearchingTheWholeText(t *testing.T) {
	piece := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte("ab\xc3\xa9\xf0\x9f")), 1, 4), func(b []byte) string { return string(b) })
	rapid.Check(t, func(t *rapid.T) {
		stops, tokens := rapid.SliceOfN(piece, 0, 3).Draw(t, "stops"), rapid.SliceOfN(piece, 1, 12).Draw(t, "tokens")
		checked, _ := checkStops(stops)
		stream := textStream{stops: checked}
		var whole, streamed string
		for i, token := range tokens {
			text, stopped := stream.add(token, i == len(tokens)-1)
			whole, streamed = whole+token, streamed+text
			end := len(whole)
			for _, stop := range stops {
				if at := strings.Index(whole, stop); at >= 0 {
					end = min(end, at)
				}
			}
			if stopped != (end < len(whole)) {
				t.Fatalf("stopped is %v after %q", stopped, whole)
			}
			if whole = whole[:end]; stopped {
				break
			}
		}
		if streamed != whole {
			t.Fatalf("streamed %q, want %q", streamed, whole)
		}
	})
}
