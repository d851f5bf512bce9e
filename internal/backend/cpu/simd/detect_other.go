//go:build !amd64 && !arm64

package simd

func detect() []ISA { return nil }

func tableOf(ISA) table { return tableGo() }

func bestToF16() func([]uint16, []float32) { return toF16Go }

func conversionIsSlow() bool { return false }
