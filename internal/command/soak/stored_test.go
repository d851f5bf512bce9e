package soak

import (
	"reflect"
	"testing"
)

// Each folder in testdata holds the logs of "gptpipe soak -m fable --device cpu
// --runs 4". They must never be edited.
func TestLogsOfEachVersionKeepTheirVerdict(t *testing.T) {
	for dir, want := range map[string]Report{
		"testdata/v1": {Runs: 4, Counted: 4, Device: "cpu (AMD EPYC, avx2)"},
		"testdata/v2": {Runs: 4, Counted: 4, Preemptions: 6, Device: "cpu (Intel(R) Xeon(R) Processor @ 2.00GHz, avx512)"},
	} {
		if got, err := Audit(dir); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Audit(%s) = %+v, %v; want %+v", dir, got, err, want)
		}
	}
}
