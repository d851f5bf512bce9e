package gguf

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"

	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

const (
	maxHeaderBytes = 64 << 20 // nearly all of a header is its tokenizer
	maxArrayItems  = 1 << 22
	maxArrayDepth  = 8
)

type valueType uint32

const (
	typeUint8 valueType = iota
	typeInt8
	typeUint16
	typeInt16
	typeUint32
	typeInt32
	typeFloat32
	typeBool
	typeString
	typeArray
	typeUint64
	typeInt64
	typeFloat64
)

// A reader takes values from the start of a file. After its first failure it
// reads nothing more and gives zeros.
type reader struct {
	in           *bufio.Reader
	offset, size int64
	scratch      [8]byte
	err          error
}

func newReader(in io.Reader, size int64) *reader {
	return &reader{in: bufio.NewReaderSize(in, 64<<10), size: size}
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// has reports whether n more bytes can be read, and fails if not.
func (r *reader) has(n uint64) bool {
	switch {
	case r.err != nil:
	case n > uint64(r.size-r.offset):
		r.fail(weights.CutShort("the header", r.size))
	case n > uint64(maxHeaderBytes-r.offset):
		r.fail(weights.Invalid("its header is over the limit of %d MiB", maxHeaderBytes>>20))
	}
	return r.err == nil
}

func (r *reader) fill(p []byte) {
	if r.has(uint64(len(p))) {
		_, r.err = io.ReadFull(r.in, p)
		r.offset += int64(len(p))
	}
}

// number reads an unsigned number of 1, 2, 4 or 8 bytes.
func (r *reader) number(size int) uint64 {
	clear(r.scratch[:])
	r.fill(r.scratch[:size])
	return binary.LittleEndian.Uint64(r.scratch[:])
}

func (r *reader) text() string {
	length := r.number(8)
	if !r.has(length) {
		return ""
	}
	text := make([]byte, length)
	r.fill(text)
	return string(text)
}

func (r *reader) value(kind valueType, depth int) any {
	switch kind {
	case typeUint8:
		return int64(r.number(1))
	case typeInt8:
		return int64(int8(r.number(1)))
	case typeUint16:
		return int64(r.number(2))
	case typeInt16:
		return int64(int16(r.number(2)))
	case typeUint32:
		return int64(r.number(4))
	case typeInt32:
		return int64(int32(r.number(4)))
	case typeUint64, typeInt64:
		return int64(r.number(8))
	case typeFloat32:
		return float64(math.Float32frombits(uint32(r.number(4))))
	case typeFloat64:
		return math.Float64frombits(r.number(8))
	case typeBool:
		return r.number(1) != 0
	case typeString:
		return r.text()
	case typeArray:
		return r.array(depth)
	}
	r.fail(weights.Invalid("the file is damaged: a setting has the unknown type %d; download it again", kind))
	return nil
}

func (r *reader) array(depth int) any {
	kind, count := valueType(r.number(4)), r.number(8)
	if count > maxArrayItems || depth == maxArrayDepth {
		r.fail(weights.Invalid("an array has %d items at depth %d; the limits are %d and %d", count, depth+1, maxArrayItems, maxArrayDepth))
	}
	switch {
	case kind == typeString && r.has(8*count):
		texts := make([]string, count)
		for i := range texts {
			texts[i] = r.text()
		}
		return texts
	case (kind == typeInt32 || kind == typeUint32) && r.has(4*count):
		numbers := make([]int32, count)
		for i := range numbers {
			numbers[i] = int32(r.number(4))
		}
		return numbers
	case kind == typeFloat32 && r.has(4*count):
		numbers := make([]float32, count)
		for i := range numbers {
			numbers[i] = math.Float32frombits(uint32(r.number(4)))
		}
		return numbers
	}
	for ; count > 0 && r.has(count); count-- {
		r.value(kind, depth+1)
	}
	return nil
}
