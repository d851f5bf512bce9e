package cpu

import (
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// A plan says what each row of the activations stands for.
type plan struct {
	group    int // heads of queries for each KV head
	places   []place
	segments []segment
	// moved gives the row of the activations for each row of the cycle that a
	// pick names, once the others have been dropped.
	moved []int32
}

// A place is a row's token and where its keys and values go.
type place struct {
	token, position, page int32
	run                   int32
}

// A segment is rows at consecutive positions of one run, which attend together.
type segment struct {
	run, position int
	query         int // the first's row of the QKV matmul
	row, rows     int // where the results go
}

// taskQueries bounds a task of attention, so that a prompt makes enough of them even
// with few KV heads. A task has at least one row, with all the queries of its group.
const taskQueries = 48

func (p *plan) reset(c *backend.Cycle, slots []slot) {
	p.places, p.segments = p.places[:0], p.segments[:0]
	for i := range c.Runs {
		run := &c.Runs[i]
		for j, token := range run.Tokens {
			position := run.Position + j
			if token == backend.LastPick {
				token = slots[run.Slot].tokens[position]
			}
			row := len(p.places)
			p.places = append(p.places, place{token, int32(position), run.Pages[position/backend.PageSize], int32(i)})
			p.attend(row, row)
		}
	}
}

// attend adds a query to the segments, with the row that receives its result.
func (p *plan) attend(query, row int) {
	at := p.places[query]
	if n := len(p.segments); n > 0 {
		if s := &p.segments[n-1]; s.run == int(at.run) && s.query+s.rows == query && (s.rows+1)*p.group <= taskQueries {
			s.rows++
			return
		}
	}
	p.segments = append(p.segments, segment{run: int(at.run), position: int(at.position), query: query, row: row, rows: 1})
}

// keepPicked drops the rows that no pick names, closes the gaps in the residual
// stream, and returns the number of rows left.
func (p *plan) keepPicked(picks []backend.Pick, residual *rows) int {
	const dropped = -1
	p.moved = slices.Grow(p.moved[:0], len(p.places))[:len(p.places)]
	for row := range p.moved {
		p.moved[row] = dropped
	}
	for i := range picks {
		p.moved[picks[i].Row] = 0
	}
	p.segments = p.segments[:0]
	kept := 0
	for row, to := range p.moved {
		if to == dropped {
			continue
		}
		if kept != row {
			copy(residual.row(kept), residual.row(row))
		}
		p.moved[row] = int32(kept)
		p.attend(row, kept)
		kept++
	}
	return kept
}
