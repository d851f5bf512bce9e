package desc

import (
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// leastFlashRows is the shortest run that takes flash attention. The rows of
// shorter ones take decode attention.
const leastFlashRows = 8

// The plan lists picks by kind, so that each kernel takes a range of them.
const (
	selectedPicks = iota // need all their logits: samples, and scores with a top
	scoredPicks          // other scores
	hiddenPicks
	pickKinds
)

func kindOfPick(p *backend.Pick) int {
	switch {
	case p.Want == backend.WantHidden:
		return hiddenPicks
	case p.Want == backend.WantScore && p.Top == 0:
		return scoredPicks
	}
	return selectedPicks
}

// A planSummary is what the host must know of a plan to launch it and to read its
// report.
type planSummary struct {
	rows, tiles, decodeRows int
	picks                   [pickKinds]int
	planWords               int
	reportWords             int
	timestamps              int // place of the clock readings in the report
}

// firstPicks returns where each kind of pick starts in the plan's list.
func (o *planSummary) firstPicks() [pickKinds]int {
	return [pickKinds]int{0, o.picks[selectedPicks], o.picks[selectedPicks] + o.picks[scoredPicks]}
}

// planWords bounds the size of a plan. A row is at most one tile or one decode row.
func planWords(rows, picks, pages int) int {
	return wordsOf[planHeader]() + rows*(wordsOf[planRow]()+wordsOf[planTile]()+1) + picks*wordsOf[planPick]() + pages
}

func (d *design) mostPlanWords() int {
	return planWords(d.limits.Rows, d.limits.Picks, d.limits.TableEntries)
}

func (d *design) mostReportWords() int {
	l := d.limits
	return wordsOf[reportHeader]() + l.Picks*(wordsOf[reportResult]()+d.sizes.width) +
		l.TopEntries*wordsOf[topEntry]() + d.timestampCount()
}

func runPages(run *backend.Run) []int32 {
	return run.Pages[:backend.PagesFor(run.Position+len(run.Tokens))]
}

func (d *design) cyclePlanWords(c *backend.Cycle) int {
	pages := 0
	for i := range c.Runs {
		if !d.keepsTable(&c.Runs[i]) {
			pages += len(runPages(&c.Runs[i]))
		}
	}
	return planWords(c.Rows(), len(c.Picks), pages)
}

// writePlan encodes a cycle into memory of cyclePlanWords.
func (b *Backend) writePlan(memory []byte, c *backend.Cycle) planSummary {
	o := planSummary{rows: c.Rows(), planWords: wordsOf[planHeader]()}
	take := func(words int) int {
		o.planWords += words
		return o.planWords - words
	}
	header := &recordsAt[planHeader](memory, 0, 1)[0]
	*header = planHeader{arrivals: 0, rowCount: int32(o.rows), pickCount: int32(len(c.Picks)), maxSpins: b.maxSpins()}

	rows := recordsAt[planRow](memory, take(o.rows*wordsOf[planRow]()), o.rows)
	row := 0
	for i := range c.Runs {
		run := &c.Runs[i]
		var place int
		if pages := runPages(run); b.keepsTable(run) {
			place = b.tablePlace(run.Slot)
		} else {
			place = take(len(pages))
			b.listPages(recordsAt[int32](memory, place, len(pages)), pages)
		}
		for j, token := range run.Tokens {
			position := run.Position + j
			rows[row] = planRow{token, int32(position), int32(run.Slot), int32(place), run.Pages[position/backend.PageSize] * int32(b.kvBlocks)}
			row++
		}
	}

	tiles := b.listTiles(recordsAt[planTile](memory, o.planWords, o.rows)[:0], c)
	o.tiles, header.tiles = len(tiles), int32(take(len(tiles)*wordsOf[planTile]()))
	// The tiles that see the most positions start first.
	slices.SortFunc(tiles, func(x, y planTile) int { return int(rows[y.row].position - rows[x.row].position) })
	decodeRows := b.listDecodeRows(recordsAt[int32](memory, o.planWords, o.rows)[:0], c)
	o.decodeRows, header.decodeRows = len(decodeRows), int32(take(len(decodeRows)))

	header.picks = int32(take(len(c.Picks) * wordsOf[planPick]()))
	b.writePicks(recordsAt[planPick](memory, int(header.picks), len(c.Picks)), c, rows, &o)
	if c.Profile {
		o.timestamps, header.timestamps = o.reportWords, int32(o.reportWords)
		o.reportWords += b.timestampCount()
	}
	return o
}

// listPages writes a page table as the kernels read it.
func (d *design) listPages(list, pages []int32) {
	for i, page := range pages {
		list[i] = page * int32(d.kvBlocks)
	}
}

func (b *Backend) usesFlashAttention(run *backend.Run) bool {
	return len(run.Tokens) >= leastFlashRows && b.kernels.coils[0].flashAttention != nil
}

func (b *Backend) listTiles(tiles []planTile, c *backend.Cycle) []planTile {
	end := 0
	for i := range c.Runs {
		row := end
		end += len(c.Runs[i].Tokens)
		for b.usesFlashAttention(&c.Runs[i]) && row < end {
			count := min(b.kernels.coils[0].flashAttention.rows, end-row)
			tiles = append(tiles, planTile{int32(row), int32(count)})
			row += count
		}
	}
	return tiles
}

func (b *Backend) listDecodeRows(decodeRows []int32, c *backend.Cycle) []int32 {
	end := 0
	for i := range c.Runs {
		row := end
		end += len(c.Runs[i].Tokens)
		for ; !b.usesFlashAttention(&c.Runs[i]) && row < end; row++ {
			decodeRows = append(decodeRows, int32(row))
		}
	}
	return decodeRows
}

// outputWords returns the room that a pick takes in the report beside its result.
func (d *design) outputWords(p *backend.Pick) int {
	switch {
	case p.Want == backend.WantHidden:
		return d.sizes.width
	case p.Top > 0:
		return (1 + p.Top) * wordsOf[topEntry]()
	}
	return 0
}

func (b *Backend) writePicks(picks []planPick, c *backend.Cycle, rows []planRow, o *planSummary) {
	for i := range c.Picks {
		o.picks[kindOfPick(&c.Picks[i])]++
	}
	next := o.firstPicks()
	o.reportWords = wordsOf[reportHeader]() + len(picks)*wordsOf[reportResult]()
	for i := range c.Picks {
		p := &c.Picks[i]
		pick := &picks[next[kindOfPick(p)]]
		next[kindOfPick(p)]++

		row := &rows[p.Row]
		*pick = planPick{}
		if p.Want == backend.WantSample {
			s := &b.slots[row.slot]
			s.sampledIn = b.submitted
			key := backend.DrawKey(s.seed, int(row.position)+1)
			*pick = s.settings
			pick.keyLow, pick.keyHigh = uint32(key), uint32(key>>32)
		}
		pick.want, pick.row, pick.slot, pick.target = int32(p.Want), int32(p.Row), row.slot, p.Target
		pick.top, pick.output = int32(p.Top), int32(o.reportWords)
		o.reportWords += b.outputWords(p)
	}
}
