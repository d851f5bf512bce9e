package pipe

import "github.com/gptpipe/gptpipe/internal/backend"

// A scoreLog is a task's scores, in order. The scheduler spends a few nanoseconds
// on each: it is the reader's goroutine that makes a [Score] of it.
type scoreLog struct {
	entries []scoreEntry
	tops    [][]backend.Candidate // one for each entry, or nil if none is wanted
}

type scoreEntry struct {
	logProb, entropy float32
	rank             int32
}

// newScoreLog returns a log with room for all its scores, so that it never moves.
func newScoreLog(count, top int) scoreLog {
	l := scoreLog{entries: make([]scoreEntry, 0, count)}
	if top > 0 {
		l.tops = make([][]backend.Candidate, 0, count)
	}
	return l
}

func (l *scoreLog) len() int { return len(l.entries) }

// add appends the results of the picks that want a score.
func (l *scoreLog) add(picks []backend.Pick, results []backend.Result) {
	entries := l.entries
	for i := range picks {
		if r := &results[i]; picks[i].Want == backend.WantScore {
			if entries = append(entries, scoreEntry{r.LogProb, r.Entropy, r.Rank}); l.tops != nil {
				l.tops = append(l.tops, r.Top)
			}
		}
	}
	l.entries = entries
}

func (l *scoreLog) extend(more scoreLog) {
	l.entries, l.tops = append(l.entries, more.entries...), append(l.tops, more.tops...)
}

func (l *scoreLog) slice(from, to int) scoreLog {
	if l.tops == nil {
		return scoreLog{entries: l.entries[from:to]}
	}
	return scoreLog{l.entries[from:to], l.tops[from:to]}
}

// finite returns the index of the first score from the given one on that is not
// finite, or the log's length.
func (l *scoreLog) finite(from int) int {
	for i, e := range l.entries[from:] {
		if e.logProb-e.logProb != 0 {
			return from + i
		}
	}
	return len(l.entries)
}
