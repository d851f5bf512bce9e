package soak

import (
	"reflect"
	"testing"
)

// testdata/v1 holds the logs of "gptpipe soak -m fable --device cpu --runs 4". It
// must never be edited.
func TestLogsOfVersion1KeepTheirVerdict(t *testing.T) {
	want := Report{Runs: 4, Counted: 4, Device: "cpu (AMD EPYC, avx2)"}
	if got, err := Audit("testdata/v1"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("Audit = %+v, %v; want %+v", got, err, want)
	}
}
