package telemetry

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A Selection says which devices are sampled.
type Selection struct {
	Off bool
	All bool
	// Ranges holds numbers of OpenCL devices. If it is empty, and neither Off nor
	// All is set, the selection is the devices that run the model.
	Ranges []Range
}

// A Range is device numbers from First to Last, inclusive.
type Range struct{ First, Last int }

// ParseSelection reads "on" (or ""), "all", "off" or "none", or a list of
// device numbers and ranges such as "0,2-4".
func ParseSelection(spec string) (Selection, error) {
	switch strings.ToLower(strings.TrimSpace(spec)) {
	case "", "on":
		return Selection{}, nil
	case "all":
		return Selection{All: true}, nil
	case "off", "none":
		return Selection{Off: true}, nil
	}
	var s Selection
	for item := range strings.SplitSeq(spec, ",") {
		r, err := parseRange(strings.TrimSpace(item))
		if err != nil {
			return Selection{}, fmt.Errorf("telemetry %q: %w; use all, on, none, off, or a list such as 0,2-4", spec, err)
		}
		s.Ranges = append(s.Ranges, r)
	}
	return s, nil
}

func parseRange(item string) (Range, error) {
	first, last, isRange := strings.Cut(item, "-")
	switch {
	case item == "":
		return Range{}, errors.New("the list has an empty item")
	case !isRange:
		last = first
	case first == "":
		return Range{}, fmt.Errorf("%q is negative, or a range with no start", item)
	case last == "":
		return Range{}, fmt.Errorf("the range %q has no end", item)
	}
	var ends [2]int
	for i, text := range []string{first, last} {
		n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
		if err != nil || n > math.MaxInt32 {
			return Range{}, fmt.Errorf("%q is not a device number", text)
		}
		ends[i] = int(n)
	}
	if ends[0] > ends[1] {
		return Range{}, fmt.Errorf("the range %q runs backwards", item)
	}
	return Range{ends[0], ends[1]}, nil
}

// Lists reports whether the selection names an OpenCL device by its number, or
// is all devices.
func (s Selection) Lists(device int) bool {
	return s.All || slices.ContainsFunc(s.Ranges, func(r Range) bool { return r.First <= device && device <= r.Last })
}

// Beyond reports whether the selection names a number that is not below count.
func (s Selection) Beyond(count int) bool {
	return slices.ContainsFunc(s.Ranges, func(r Range) bool { return r.Last >= count })
}
