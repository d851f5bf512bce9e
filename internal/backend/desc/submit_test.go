package desc

import (
	"testing"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
)

func TestOnlyASmallPlanBehindOtherCyclesIsUploadedInline(t *testing.T) {
	for _, c := range []struct {
		inFlight, bytes int
		inline          bool
	}{{2, 400, true}, {2, 64 << 10, true}, {2, 64<<10 + 4, false}, {1, 400, false}} {
		b, s := hopperPlanner(t), &submission{up: pinned{memory: make([]byte, 1<<20)}}
		b.inFlight = make([]*submission, c.inFlight)
		if err := b.reserveUpload(s, c.bytes); err != nil {
			t.Fatal(err)
		}
		if inline := &s.upload[0] != &s.up.memory[0]; inline != c.inline || len(s.upload) < c.bytes {
			t.Errorf("%+v: %d bytes, inline: %t", c, len(s.upload), inline)
		}
	}
}

func TestAReportIsReadLaterOnlyIfSelectWritesAllOfIt(t *testing.T) {
	decode, prompt := new(kernel), new(kernel)
	for name, c := range map[string]struct {
		megakernel                       *kernel
		inFlight, selected, picks, words int
		later                            bool
	}{
		"decode":                 {decode, 2, 1, 2, 100, true},
		"decode, with no pick":   {decode, 2, 0, 0, 4, true},
		"prompt":                 {prompt, 2, 2, 2, 100, true},
		"prompt, with no pick":   {prompt, 2, 0, 0, 4, false},
		"prompt, with a score":   {prompt, 2, 1, 2, 100, false},
		"coils":                  {nil, 2, 2, 2, 100, false},
		"the only cycle":         {decode, 1, 1, 1, 100, false},
		"too large for a buffer": {decode, 2, 1, 1, 1 << 20, false},
	} {
		b, s := hopperPlanner(t), &submission{cycle: &backend.Cycle{Picks: make([]backend.Pick, c.picks)}, ownReport: new(cl.MemObject)}
		b.inFlight, s.picks[selectedPicks], s.reportWords = make([]*submission, c.inFlight), c.selected, c.words
		if c.megakernel == decode {
			s.decode = decode
		}
		if own := b.reportFor(s, c.megakernel) == s.ownReport; own != c.later || s.readsLater != c.later {
			t.Errorf("%s: a buffer of its own: %t; read later: %t", name, own, s.readsLater)
		}
	}
}
