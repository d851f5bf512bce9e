package kv

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gptpipe/gptpipe/internal/backend"
)

const size = backend.PageSize

// text returns a page of tokens for each letter.
func text(letters string) []int32 {
	var tokens []int32
	for _, letter := range letters {
		tokens = append(tokens, slices.Repeat([]int32{letter}, size)...)
	}
	return tokens
}

// use runs a text through the pool and returns the number of pages found cached.
func use(t *testing.T, p *Pool, letters string) int {
	t.Helper()
	table, ok := p.Reserve(text(letters), len(letters)*size, 0)
	if !ok {
		t.Fatalf("no room for %s", letters)
	}
	found := table.Indexed() / size
	p.Publish(&table, text(letters), nil)
	p.Release(&table, table.Positions())
	return found
}

func TestWhatStaysCached(t *testing.T) {
	for _, c := range []struct {
		name       string
		size, keep int
		texts      []string
		found      int // of the last text
	}{
		{"a common start", 9, 9, []string{"abc", "abd"}, 2},
		{"a page counts only after its own prefix", 9, 9, []string{"ab", "cd", "ad"}, 1},
		{"the end of a text goes first", 4, 4, []string{"abc", "xy", "abc"}, 2},
		{"the text used longest ago goes first", 4, 4, []string{"ab", "cd", "ab", "xy", "ab"}, 2},
		{"keep bounds the cache", 9, 2, []string{"abc", "abc"}, 2},
	} {
		p, found := New(c.size, c.keep), 0
		for _, letters := range c.texts {
			found = use(t, p, letters)
		}
		if found != c.found {
			t.Errorf("%s: found %d pages, want %d", c.name, found, c.found)
		}
	}
}

func TestFreePagesAreUsedBeforeFreshOnes(t *testing.T) {
	p := New(100, 100)
	for range 10 {
		table, _ := p.Reserve(nil, 3*size, 0)
		if !slices.Equal(table.Pages, []int32{0, 1, 2}) {
			t.Fatalf("got pages %v", table.Pages)
		}
		p.Release(&table, 0)
	}
}

func TestPagesThatAreNotKeptServeOnlyWhileTheyAreUsed(t *testing.T) {
	p := New(9, 9)
	first, _ := p.Reserve(nil, 3*size, 0)
	second, _ := p.Reserve(nil, 3*size, 0)
	p.Publish(&first, text("abc"), "first")
	if got := maps.Collect(p.Lookup(second, text("abd"))); !maps.Equal(got, map[int]any{size: "first", 2 * size: "first"}) {
		t.Errorf("found %v", got)
	}
	if p.Reuse(&second, text("a")) {
		t.Error("a page can be read in the cycle that computes it")
	}
	if p.NextCycle(); !p.Reuse(&second, text("ab")) || p.Used() != 4 {
		t.Errorf("in the next cycle it cannot be read, or %d pages are used", p.Used())
	}
	p.Release(&first, size)
	p.Release(&second, 0)
	if got := maps.Collect(p.Lookup(Table{}, text("abc"))); !maps.Equal(got, map[int]any{size: nil}) {
		t.Errorf("afterwards found %v, want only the kept page, with no owner", got)
	}
}

func TestReserveLeavesTheSparePages(t *testing.T) {
	for spare, want := range []bool{true, true, false} {
		if _, ok := New(4, 4).Reserve(nil, 3*size, spare); ok != want {
			t.Errorf("3 pages of 4 with %d to spare: %v", spare, ok)
		}
	}
}

// A world follows what each page holds: the whole text up to the page's end.
type world struct {
	*testing.T
	pool   *Pool
	holds  map[int32]string
	tables []*Table
	texts  []string
}

func TestRandomUseLeaksAndConfusesNoPage(t *testing.T) {
	reused := 0
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 2))
		pages := 5 + r.IntN(20)
		w := world{T: t, pool: New(pages, r.IntN(pages+1)), holds: map[int32]string{}}
		for range 200 {
			reused += w.step(r)
			w.checkCounts()
		}
		for _, table := range w.tables {
			w.pool.Release(table, table.Positions())
		}
		if all, ok := w.pool.Reserve(nil, pages*size, 0); !ok || len(slices.Compact(slices.Sorted(slices.Values(all.Pages)))) != pages {
			t.Errorf("pages leaked: the whole pool is %v", all.Pages)
		}
		if len(w.pool.index) != 0 {
			t.Errorf("%d entries outlive their pages", len(w.pool.index))
		}
		if t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
	if reused == 0 {
		t.Error("no page was ever reused")
	}
}

// step does one thing to the pool, and returns the number of pages reused.
func (w *world) step(r *rand.Rand) int {
	i := r.IntN(len(w.tables) + 1)
	if i == len(w.tables) {
		letters := randomLetters(r, 1+r.IntN(5))
		table, ok := w.pool.Reserve(text(letters[:r.IntN(len(letters)+1)]), len(letters)*size, 0)
		w.add(&table, ok, letters, table.Indexed()/size)
		return table.Indexed() / size
	}
	table, letters := w.tables[i], w.texts[i]
	written := 0
	for written < len(letters) && w.holds[table.Pages[written]] == letters[:written+1] {
		written++
	}
	switch r.IntN(5) {
	case 3:
		room := w.pool.Room()
		if w.pool.Grow(table) != (room > 0) {
			w.Errorf("Grow is wrong about room for %d pages", room)
		} else if room > 0 {
			w.texts[i], w.holds[table.Pages[len(letters)]] = letters+randomLetters(r, 1), ""
		}
	case 0:
		w.pool.Release(table, r.IntN(2*table.Positions()))
		w.tables, w.texts = slices.Delete(w.tables, i, i+1), slices.Delete(w.texts, i, i+1)
	case 1:
		letters = letters[:written] + randomLetters(r, 1+r.IntN(2))
		fork, ok := w.pool.Fork(table, written, len(letters)*size, 0)
		w.add(&fork, ok, letters, written)
	case 2:
		if written == table.Indexed()/size {
			w.pool.Reuse(table, text(letters))
		}
	default:
		count := 1 + r.IntN(len(letters))
		for n := written; n < count; n++ {
			w.holds[table.Pages[n]] = letters[:n+1]
		}
		w.pool.Publish(table, text(letters[:count]), nil)
	}
	return 0
}

func randomLetters(r *rand.Rand, count int) string {
	letters := make([]byte, count)
	for i := range letters {
		letters[i] = "aab"[r.IntN(3)]
	}
	return string(letters)
}

// add checks a new table, of which so many pages should be filled already.
func (w *world) add(table *Table, ok bool, letters string, filled int) {
	if !ok {
		if w.pool.size-w.pool.Used() >= len(letters) {
			w.Errorf("refused %d pages with %d of %d in use", len(letters), w.pool.Used(), w.pool.size)
		}
		return
	}
	for n, page := range table.Pages {
		if n >= filled {
			w.holds[page] = ""
		} else if w.holds[page] != letters[:n+1] {
			w.Errorf("page %d of %s holds %q", n, letters, w.holds[page])
		}
	}
	w.tables, w.texts = append(w.tables, table), append(w.texts, letters)
}

func (w *world) checkCounts() {
	held := map[int32]bool{}
	for i, table := range w.tables {
		for n, page := range table.Pages {
			held[page] = true
			got, want := w.holds[page], w.texts[i][:n+1]
			if got != want && (got != "" || n < table.Indexed()/size) {
				w.Errorf("a page of %s was overwritten with %q", want, got)
			}
		}
	}
	if p := w.pool; p.Used() != len(held) || p.Cached() > p.keep || p.Used()+p.Cached()+len(p.free) != len(p.pages) {
		w.Errorf("tables hold %d pages; the pool has %d used, %d cached, %d free of %d",
			len(held), p.Used(), p.Cached(), len(p.free), len(p.pages))
	}
}
