//go:build !unix

package simd

import "testing"

// guardedBytes has no guard page on this system.
func guardedBytes(_ testing.TB, size int) []byte { return make([]byte, size) }
