package simd

import "unsafe"

// The assembly finds the fields of these two by name, through go_asm.h.
// Strides are in bytes.

// A tile is the argument of a micro-kernel: a few rows of a [Matmul].
type tile struct {
	dst          *float32
	dstStride    int
	accumulate   int // 0 or 1
	bias         *float32
	x            unsafe.Pointer
	xStride      int
	scales       *float32 // of the rows, for Int8
	panels       [Panels]unsafe.Pointer
	steps        int         // iterations of the loop over inputs
	prefetch     [Panels]int // distance from the weights in use to those to prefetch, at the first step
	prefetchStep int         // what each step adds to that distance
}

// A pvTile is the same for a [PVMatmul].
type pvTile struct {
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
