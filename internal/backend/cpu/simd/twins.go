package simd

// tableGo returns the twins.
func tableGo() table {
	t := table{
		sum: sumGo, deviation: deviationGo, normalise: normaliseGo,
		highest: highestGo, peak: peakGo, toF16: toF16Go, fromF16: fromF16Go, toInt16: toInt16Go,
		exp: expGo, mass: massGo, moment: momentGo,
		count: countGo, skipBelow: skipBelowGo, skipLosers: skipLosersGo,
		sigmoidGate: sigmoidGateGo, erfGate: erfGateGo, relu: reluGo,
		read: readGo,
	}
	halves := new(halfTable)
	for half := range halves {
		halves[half] = FromF16(uint16(half))
	}
	for rows := 1; rows <= goTileRows; rows++ {
		for _, f := range []Format{F32, F16} {
			t.multiply[f] = append(t.multiply[f], func(t *tile) { multiplyFloatGo(t, halves, f, rows) })
			t.mix[f] = append(t.mix[f], func(t *mixTile) { mixGo(t, halves, f, rows) })
		}
		t.multiply[Int8] = append(t.multiply[Int8], func(t *tile) { multiplyInt8Go(t, rows) })
	}
	return t
}
