package simd

// Go itself requires NEON on arm64.
func detect() []ISA { return []ISA{NEON} }

func tableOf(isa ISA) table {
	if isa == NEON {
		return tableNEON()
	}
	return tableGo()
}

func bestToF16() func([]uint16, []float32) { return toF16NEON }

// Every vector instruction shares the same pipes.
func conversionIsSlow() bool { return true }
