package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// soak and tune start this program again, which here is the test binary.
func TestMain(m *testing.M) {
	if slices.Contains(os.Args, "--child") || slices.Contains(os.Args, candidateCommand) {
		main()
	}
	os.Exit(m.Run())
}

// The model is too quick for its calls to be sure to overlap, so this leaves the
// verdict to package soak's tests.
func TestSoakPassesItsFlagsOnAndItsAuditAgrees(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new folder")
	got := execute(t, "", onFable("soak", "--runs", "1", "--log", dir, "--stage-blocks", "1,1", "--stages", "2", "--json")...)
	reports := jsonLines[struct {
		Counted, Void, Failed int
		Device                string
	}](t, got.stdout)
	if len(reports) != 1 {
		t.Fatalf("got %+v", got)
	}
	r := reports[0]
	if r.Failed != 0 || r.Counted+r.Void == 0 || (got.status == 0) != (r.Counted == 1) || strings.Count(r.Device, "cpu (") != 2 {
		t.Errorf("got %+v; want runs on two stages, and none that failed", got)
	}
	if audit := execute(t, "", "soak", "--audit", dir, "--json"); audit != got {
		t.Errorf("the audit gave %+v, and the soak %+v", audit, got)
	}
}

func TestSoakRefusals(t *testing.T) {
	for _, test := range []struct {
		args   []string
		status int
		says   string
	}{
		{onFable("soak", "--runs", "0"), exitUsage, "--runs"},
		{onFable("soak", "--timeout", "0"), exitUsage, "--timeout"},
		{[]string{"soak", "--synthetic", "gpt3"}, exitUsage, "gpt2-xl"},
		{[]string{"soak", "--audit", t.TempDir(), "--runs", "3"}, exitUsage, "runs nothing"},
		{[]string{"soak", "--audit", t.TempDir()}, exitFailure, "holds no logs"},
		{onFable("soak", "--log", t.TempDir(), "--device", "abacus"), exitFailure, "abacus"},
	} {
		if got := execute(t, "", test.args...); got.status != test.status || got.stdout != "" || !strings.Contains(got.stderr, test.says) {
			t.Errorf("%q gave %+v, want status %d and %q", test.args, got, test.status, test.says)
		}
	}
}
