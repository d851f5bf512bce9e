package tokenizer

import (
	"fmt"
	"math"
)

// pair is two ids side by side.
type pair struct{ left, right int32 }

// merge says what a pair becomes. Lower ranks are merged first.
type merge struct{ rank, id int32 }

// symbol is one token of a word, in a list linked by the positions of first bytes.
type symbol struct{ id, previous, next int32 }

// encodeWord appends a word's ids. It starts from single bytes and keeps merging
// the pair of lowest rank, the leftmost among equals, in O(n log n).
func (e *encoder) encodeWord(word string) error {
	if len(word) >= math.MaxInt32 {
		return fmt.Errorf("a word of %d bytes is over the tokenizer's limit of 2 GiB", len(word))
	}
	if cap(e.symbols) < len(word) {
		room := max(len(word), 32)
		e.symbols, e.candidates = make([]symbol, room), make(candidates, 0, room)
	}
	symbols := e.symbols[:len(word)]
	for i := range int32(len(word)) {
		id := e.byteIDs[word[i]]
		if id == none {
			return fmt.Errorf("the model's vocabulary has no token for byte %#02x of %.40q", word[i], word)
		}
		symbols[i] = symbol{id, i - 1, i + 1}
	}
	symbols[len(word)-1].next = none

	for position := range int32(len(word) - 1) {
		e.propose(position)
	}
	for len(e.candidates) > 0 {
		rank, position := e.candidates.pop()
		m, ok := e.mergeAt(position)
		if !ok || m.rank != rank {
			continue // one of the two has been merged since
		}
		left := &symbols[position]
		right := &symbols[left.next]
		left.id, left.next = m.id, right.next
		if right.next != none {
			symbols[right.next].previous = position
		}
		right.next = none
		e.propose(left.previous)
		e.propose(position)
	}

	for position := int32(0); position != none; position = symbols[position].next {
		e.ids = append(e.ids, symbols[position].id)
	}
	return nil
}

// mergeAt returns the merge of the symbol at a position with the one after it.
func (e *encoder) mergeAt(position int32) (merge, bool) {
	if position == none || e.symbols[position].next == none {
		return merge{}, false
	}
	left := e.symbols[position]
	m, ok := e.merges[pair{left.id, e.symbols[left.next].id}]
	return m, ok
}

func (e *encoder) propose(position int32) {
	if m, ok := e.mergeAt(position); ok {
		e.candidates.push(m.rank, position)
	}
}

// candidates is a min-heap of rank<<32 | position. container/heap would allocate
// on every push.
type candidates []int64

func (c *candidates) push(rank, position int32) {
	heap := *c
	heap = append(heap, int64(rank)<<32|int64(position))
	for child := len(heap) - 1; child > 0 && heap[child] < heap[(child-1)/2]; child = (child - 1) / 2 {
		heap[child], heap[(child-1)/2] = heap[(child-1)/2], heap[child]
	}
	*c = heap
}

func (c *candidates) pop() (rank, position int32) {
	heap, last := *c, len(*c)-1
	least := heap[0]
	heap[0], heap = heap[last], heap[:last]
	for parent, child := 0, 1; child < last; parent, child = child, 2*child+1 {
		if child+1 < last && heap[child+1] < heap[child] {
			child++
		}
		if heap[parent] <= heap[child] {
			break
		}
		heap[parent], heap[child] = heap[child], heap[parent]
	}
	*c = heap
	return int32(least >> 32), int32(least)
}
