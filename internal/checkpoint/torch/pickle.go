package torch

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// Bounds on a pickle, which keep its time and memory small whatever it says.
// GPT-2 XL's takes 100 KB and 30,000 steps.
const (
	maxPickleBytes = 8 << 20
	maxSteps       = 1 << 20
	maxString      = 1 << 10
)

// The values that a pickle can build, beside nil, bool, int64 and string, and
// those in rebuild.go. Dictionaries keep repeated keys; the last one counts.
type (
	tuple  []any
	list   struct{ items []any }
	dict   struct{ pairs []any } // key, value, key, value
	opaque struct{}              // a value that nothing here needs
)

// A machine runs the part of Python's pickle protocols 2 to 5 that state
// dictionaries use. It builds plain data and calls nothing.
type machine struct {
	rest     []byte
	stack    []any
	marks    []int // where each open group starts on the stack
	memo     map[uint64]any
	storages []*storage
	err      error // the first failure; after it every operation is harmless
}

// A pickled is an object, with every storage that it names.
type pickled struct {
	object   any
	storages []*storage
}

// unpickle returns the first object in data, and the bytes that follow it.
func unpickle(data []byte) (_ pickled, rest []byte, err error) {
	m := machine{rest: data, memo: make(map[uint64]any)}
	for range maxSteps {
		if op := byte(m.number(1)); op != '.' { // STOP
			m.step(op)
		} else {
			object := m.pop()
			return pickled{object, m.storages}, m.rest, m.err
		}
		if m.err != nil {
			return pickled{}, nil, m.err
		}
	}
	return pickled{}, nil, weights.Invalid("its pickle takes more than %d steps", maxSteps)
}

// step runs one operation. The comments give the names that pickletools uses.
func (m *machine) step(op byte) {
	if value, ok := m.literal(op); ok {
		m.push(value)
		return
	}
	switch op {
	case 0x80: // PROTO
		m.take(1)
	case 0x95: // FRAME
		m.take(8)
	case '(': // MARK
		m.marks = append(m.marks, len(m.stack))
	case 'q': // BINPUT
		m.memo[m.number(1)] = m.top()
	case 'r': // LONG_BINPUT
		m.memo[m.number(4)] = m.top()
	case 0x94: // MEMOIZE
		m.memo[uint64(len(m.memo))] = m.top()
	case 'h': // BINGET
		m.recall(m.number(1))
	case 'j': // LONG_BINGET
		m.recall(m.number(4))
	case 't': // TUPLE
		m.push(tuple(m.popGroup()))
	case 0x85, 0x86, 0x87: // TUPLE1 to TUPLE3
		m.push(tuple(m.popSome(int(op - 0x84))))
	case 'a': // APPEND
		m.extendList(m.popSome(1))
	case 'e': // APPENDS
		m.extendList(m.popGroup())
	case 's': // SETITEM
		m.extendDict(m.popSome(2))
	case 'u': // SETITEMS
		m.extendDict(m.popGroup())
	case 'c': // GLOBAL
		m.result(findGlobal(m.line(), m.line()))
	case 0x93: // STACK_GLOBAL
		name, _ := m.pop().(string)
		module, _ := m.pop().(string)
		m.result(findGlobal(module, name))
	case 0x90: // ADDITEMS
		m.popGroup()
	case 'R', 0x81: // REDUCE, NEWOBJ
		arguments := m.pop()
		m.result(rebuild(m.pop(), arguments))
	case 'Q': // BINPERSID
		m.result(parseStorage(m.pop()))
		if s, ok := m.top().(*storage); ok {
			m.storages = append(m.storages, s)
		}
	case 'b': // BUILD: a state dictionary's _metadata or an object's fields, of no use here
		m.pop()
		if _, ok := m.top().(*dict); !ok && m.top() != (opaque{}) {
			m.fail("it sets the state of something that is not a dictionary")
		}
	default:
		m.result(nil, weights.Unsupported("its pickle uses operation %#02x, which a dictionary of tensors does not need", op))
	}
}

// literal reads the value of an operation that only pushes one.
func (m *machine) literal(op byte) (value any, ok bool) {
	switch op {
	case 'N': // NONE
		return nil, true
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		return op == 0x88, true
	case 'K': // BININT1
		return int64(m.number(1)), true
	case 'M': // BININT2
		return int64(m.number(2)), true
	case 'J': // BININT
		return int64(int32(m.number(4))), true
	case 0x8a: // LONG1
		return m.long(m.number(1)), true
	case 'G': // BINFLOAT
		m.take(8)
		return opaque{}, true
	case 'U', 0x8c: // SHORT_BINSTRING, SHORT_BINUNICODE
		return m.text(m.number(1)), true
	case 'T', 'X': // BINSTRING, BINUNICODE
		return m.text(m.number(4)), true
	case 'C': // SHORT_BINBYTES
		m.take(m.number(1))
		return opaque{}, true
	case 'B': // BINBYTES
		m.take(m.number(4))
		return opaque{}, true
	case 0x8f: // EMPTY_SET
		return opaque{}, true
	case ')': // EMPTY_TUPLE
		return tuple(nil), true
	case ']': // EMPTY_LIST
		return new(list), true
	case '}': // EMPTY_DICT
		return new(dict), true
	}
	return nil, false
}

func (m *machine) fail(reason string) {
	m.result(nil, weights.Invalid("its pickle is damaged: %s; download the file again", reason))
}

func (m *machine) result(value any, err error) {
	if m.err == nil {
		m.err = err
	}
	m.push(value)
}

func (m *machine) take(n uint64) []byte {
	if n > uint64(len(m.rest)) {
		m.fail("it is cut short, or longer than 8 MiB")
		return nil
	}
	taken := m.rest[:n]
	m.rest = m.rest[n:]
	return taken
}

// number reads an unsigned little-endian number of up to 8 bytes.
func (m *machine) number(size uint64) uint64 {
	var padded [8]byte
	copy(padded[:], m.take(size))
	return binary.LittleEndian.Uint64(padded[:])
}

func (m *machine) long(size uint64) any {
	if size > 8 {
		m.take(size)
		return opaque{}
	}
	unused := 64 - 8*size
	return int64(m.number(size)<<unused) >> unused
}

// text reads a string. One that is too long for a name becomes empty.
func (m *machine) text(size uint64) string {
	if text := m.take(size); size <= maxString {
		return string(text)
	}
	return ""
}

func (m *machine) line() string {
	end := bytes.IndexByte(m.rest, '\n')
	if end < 0 {
		end = len(m.rest)
	}
	line := m.text(uint64(end))
	m.take(1)
	return line
}

func (m *machine) push(value any) { m.stack = append(m.stack, value) }

func (m *machine) top() any {
	value := m.pop()
	m.push(value)
	return value
}

func (m *machine) pop() any { return m.popSome(1)[0] }

// popSome removes the top n values, which must lie within the open group.
func (m *machine) popSome(n int) []any {
	start := len(m.stack) - n
	if start < 0 || len(m.marks) > 0 && start < m.marks[len(m.marks)-1] {
		m.fail("it takes a value that is not there")
		return make([]any, n)
	}
	values := slices.Clone(m.stack[start:])
	m.stack = m.stack[:start]
	return values
}

func (m *machine) popGroup() []any {
	if len(m.marks) == 0 {
		m.fail("it closes a group that is not open")
		return nil
	}
	last := len(m.marks) - 1
	values := m.popSome(len(m.stack) - m.marks[last])
	m.marks = m.marks[:last]
	return values
}

func (m *machine) recall(key uint64) {
	value, ok := m.memo[key]
	if !ok {
		m.fail("it recalls a value that it never stored")
	}
	m.push(value)
}

func (m *machine) extendList(items []any) {
	if l, ok := m.top().(*list); ok {
		l.items = append(l.items, items...)
	} else {
		m.fail("it appends to something that is not a list")
	}
}

func (m *machine) extendDict(pairs []any) {
	if d, ok := m.top().(*dict); ok && len(pairs)%2 == 0 {
		d.pairs = append(d.pairs, pairs...)
	} else {
		m.fail("it sets items that are not pairs in a dictionary")
	}
}
