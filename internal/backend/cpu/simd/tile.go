package simd

import "unsafe"

// The assembly finds the fields of these two by name, through go_asm.h.
// Strides are in bytes.

// A tile is a few rows of a [Product].
type tile struct {
	dst        *float32
	dstStride  int
	accumulate int // 0 or 1
	bias       *float32
	x          unsafe.Pointer
	xStride    int
	scales     *float32 // of the rows, for Int8
	panels     [Panels]unsafe.Pointer
	steps      int
	ahead      [Panels]int // from the weights in use to those to fetch, at the first step
	drift      int         // what each step adds to ahead
}

// A mixTile is a [Mixture].
type mixTile struct {
	dst       *float32
	dstStride int
	x         *float32
	xStride   int
	scales    *float32
	values    unsafe.Pointer
	pageBytes int
	pages     *int32
	positions int
}
