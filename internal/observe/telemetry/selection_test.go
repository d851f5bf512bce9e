package telemetry

import (
	"reflect"
	"strings"
	"testing"
)

func TestSelectionForms(t *testing.T) {
	for spec, want := range map[string]Selection{
		"":          {},
		"on":        {},
		"ALL":       {All: true},
		"none":      {Off: true},
		" off ":     {Off: true},
		"0,2":       {Ranges: []Range{{0, 0}, {2, 2}}},
		"0-4":       {Ranges: []Range{{0, 4}}},
		"3-3, 1- 2": {Ranges: []Range{{3, 3}, {1, 2}}},
	} {
		if got, err := ParseSelection(spec); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, %v; want %+v", spec, got, err, want)
		}
	}
}

func TestRangesAreInclusive(t *testing.T) {
	s := Selection{Ranges: []Range{{1, 2}, {4, 4}}}
	for device, want := range []bool{false, true, true, false, true, false} {
		if s.Lists(device) != want {
			t.Errorf("Lists(%d) is %t", device, !want)
		}
	}
	if !s.Beyond(4) || s.Beyond(5) {
		t.Error("device 4 needs a count of 5")
	}
}

func TestBadListNamesItsFault(t *testing.T) {
	for spec, want := range map[string]string{
		"0,,2":          "empty item",
		"0,":            "empty item",
		"4-0":           `"4-0" runs backwards`,
		"-1":            `"-1" is negative`,
		"2-":            `"2-" has no end`,
		"0,gpu":         `"gpu" is not a device number`,
		"all,1":         `"all" is not a device number`,
		"1-2-3":         `"2-3" is not a device number`,
		"0-99999999999": `"99999999999" is not a device number`,
	} {
		if _, err := ParseSelection(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %s", spec, err, want)
		}
	}
}

func FuzzParseSelection(f *testing.F) {
	f.Add("0,2-4")
	f.Add("-,1-")
	f.Fuzz(func(t *testing.T, spec string) {
		s, _ := ParseSelection(spec)
		for _, r := range s.Ranges {
			if r.First < 0 || !s.Lists(r.First) || !s.Lists(r.Last) {
				t.Errorf("%q gave %+v", spec, r)
			}
		}
	})
}
