package desc

import "unsafe"

// The structs of plan.h, which documents them. A test compares the two sides.

type planHeader struct {
	arrivals                           uint32
	_                                  [31]int32
	rowCount, pickCount                int32
	picks, samplers, tiles, decodeRows int32
	timestamps                         int32
	maxSpins                           int32
	coilAttention                      planDivision
	decodeAttention                    planWarpDivision
	partitionRows, partitionGroups     int32
	groupTiles                         [5]int32
	hasPrompts                         int32
	promptAttention                    planWarpDivision
	tileCount, decodeRowCount          int32
	firstPicked                        int32
	tileColumns, splits                [8]int32
}

type planDivision struct{ heads, splits int32 }

type planWarpDivision struct{ warps, splits, rounds int32 }

type planRow struct {
	token          int32
	position, slot int32
	pages, page    int32
}

type planTile struct{ row, count, position, pages int32 }

type planPick struct {
	want, row, target int32
	top, all, mask    int32
	output            int32
}

type planSampler struct {
	slot, position                  int32
	temperature                     float32
	topK                            int32
	topP, minP                      float32
	keyLow, keyHigh                 uint32
	repetition, presence, frequency float32
	promptLength, biased            int32
	sampled                         int32
}

type reportHeader struct {
	stalled uint32
	_       [3]int32
}

type reportResult struct {
	token   int32
	logprob float32
	rank    int32
	entropy float32
}

// A topEntry is one of a pick's likeliest tokens in the report.
type topEntry struct {
	id    int32
	logit float32
}

// wordsOf returns the size of a record in 32-bit words.
func wordsOf[Record any]() int { return int(unsafe.Sizeof(*new(Record)) / 4) }

// recordsAt returns count records that start at a word of aligned memory.
func recordsAt[Record any](memory []byte, word, count int) []Record {
	bytes := memory[4*word : 4*(word+count*wordsOf[Record]())]
	return unsafe.Slice((*Record)(unsafe.Pointer(unsafe.SliceData(bytes))), count)
}
