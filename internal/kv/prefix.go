package kv

// This file is the prefix cache: an index from a prefix and the next page's tokens
// to the page that holds their keys and values.

import "github.com/gptpipe/gptpipe/internal/backend"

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

// Reuse trades a table's empty pages for those of prefix that were published
// since it was reserved. No cycle may have used the table yet. A table that
// has been forked is left as it is.
func (p *Pool) Reuse(t *Table, prefix []int32) {
	for n := p.next(t, prefix); n != none; n = p.next(t, prefix) {
		empty := t.Pages[t.indexed]
		if p.pages[empty].refs > 1 {
			return
		}
		p.hold(n)
		p.drop(empty)
		t.Pages[t.indexed] = n
		t.advance(p.pages[n].prefix)
	}
}

// Publish lets later tables reuse the whole pages of tokens, which start at
// position 0. Cycles that compute them must be ahead of any that is yet to be
// planned, and nothing may write to those pages again.
func (p *Pool) Publish(t *Table, tokens []int32) {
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
			n = own
		}
		t.advance(p.pages[n].prefix)
	}
}

func (p *Pool) remember(n int32, key prefixKey, prefix prefixID) {
	p.forget(n) // a shared page may be known already, after a prefix since evicted
	p.pages[n].key, p.pages[n].prefix = key, prefix
	p.index[key] = n
}

func (p *Pool) forget(n int32) {
	if p.pages[n].prefix != 0 {
		delete(p.index, p.pages[n].key)
		p.pages[n].prefix = 0
	}
}
