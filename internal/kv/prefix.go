package kv

// This file is the prefix cache: an index from a prefix and the next page's tokens
// to the page that holds their keys and values.

import (
	"iter"

	"github.com/gptpipe/gptpipe/internal/backend"
)

// A prefixID names one run of whole pages of tokens from position 0; 0 names
// the empty one. An id is never given to other tokens, so unlike a hash it
// cannot collide, and what continues an evicted prefix just cannot be found.
type prefixID uint64

// A prefixKey is a prefix and one more page of tokens.
type prefixKey struct {
	before prefixID
	tokens [backend.PageSize]int32
}

// Indexed returns the number of leading positions that the index knows. Until
// the table is published, these are the positions that need no computing.
func (t *Table) Indexed() int { return t.indexed * backend.PageSize }

// nextKey returns the key of the first page of tokens that is not indexed yet, or
// false if tokens does not fill that page.
func (t *Table) nextKey(tokens []int32) (prefixKey, bool) {
	if len(tokens) < t.Indexed()+backend.PageSize {
		return prefixKey{}, false
	}
	return prefixKey{t.prefix, [backend.PageSize]int32(tokens[t.Indexed():])}, true
}

func (t *Table) advance(prefix prefixID) {
	t.indexed++
	t.prefix = prefix
}

// next returns the page that continues the table's indexed tokens, or none.
func (p *Pool) next(t *Table, tokens []int32) int32 {
	if key, ok := t.nextKey(tokens); ok {
		if n, ok := p.index[key]; ok {
			return n
		}
	}
	return none
}

// Lookup yields the pages of tokens that the index knows beyond a table's indexed
// ones: the position at which each ends, and its owner.
func (p *Pool) Lookup(t Table, tokens []int32) iter.Seq2[int, any] {
	return func(yield func(int, any) bool) {
		for n := p.next(&t, tokens); n != none; n = p.next(&t, tokens) {
			if t.advance(p.pages[n].prefix); !yield(t.Indexed(), p.pages[n].owner) {
				return
			}
		}
	}
}

// Reuse trades a table's pages for those of prefix that others have published. No
// cycle in flight may use the table. It reports whether they can be read in the
// cycle that is being planned, which they cannot if that cycle computes them.
func (p *Pool) Reuse(t *Table, prefix []int32) (readable bool) {
	readable = true
	for n := p.next(t, prefix); n != none; n = p.next(t, prefix) {
		p.hold(n)
		p.drop(t.Pages[t.indexed])
		t.Pages[t.indexed] = n
		t.advance(p.pages[n].prefix)
		readable = readable && p.pages[n].cycle != p.cycle
	}
	return readable
}

// NextCycle says that the planning of a cycle begins.
func (p *Pool) NextCycle() { p.cycle++ }

// Publish lets other tables reuse the whole pages of tokens, which start at
// position 0. The cycle that is being planned computes them, or an earlier one, and
// nothing may write to them again. For as long as they are in use, [Pool.Lookup]
// names their owner, unless that is nil.
func (p *Pool) Publish(t *Table, tokens []int32, owner any) {
	for key, ok := t.nextKey(tokens); ok; key, ok = t.nextKey(tokens) {
		own := t.Pages[t.indexed]
		n, known := p.index[key]
		switch {
		case !known:
			p.prefixes++
			p.remember(own, key, p.prefixes)
			n = own
		case p.pages[n].refs == 0:
			// Of two copies keep the one in use. The other could be evicted before the
			// pages that continue it, which could then not be found.
			prefix := p.pages[n].prefix
			p.evict(n)
			p.remember(own, key, prefix)
			n, p.pages[own].keep = own, true
		}
		if owner != nil {
			p.pages[n].owner = owner
		}
		t.advance(p.pages[n].prefix)
	}
}

func (p *Pool) remember(n int32, key prefixKey, prefix prefixID) {
	p.forget(n) // a shared page may be known already, after a prefix since evicted
	p.pages[n].key, p.pages[n].prefix, p.pages[n].cycle = key, prefix, p.cycle
	p.index[key] = n
}

func (p *Pool) forget(n int32) {
	if page := &p.pages[n]; page.prefix != 0 {
		delete(p.index, page.key)
		page.prefix, page.keep = 0, false
	}
}
