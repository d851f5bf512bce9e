package pyjson

import (
	"reflect"
	"testing"
)

func TestNonFiniteNumbersBecomeStrings(t *testing.T) {
	var got []any
	err := Unmarshal([]byte(`[NaN, -Infinity,Infinity, "a \" NaN \\", 1]`), &got)
	if want := []any{"NaN", "-Infinity", "Infinity", `a " NaN \`, 1.0}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, error %v; want %q", got, err, want)
	}
	for _, malformed := range []string{`[NaN`, `[nan]`, `[NaNa]`, `["NaN]`} {
		if Unmarshal([]byte(malformed), &got) == nil {
			t.Errorf("%s was accepted", malformed)
		}
	}
}
