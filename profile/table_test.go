package profile

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func render(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var b strings.Builder
	if err := write(&b); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func TestTableShowsWhatWasMeasuredAndEndsWithTheBound(t *testing.T) {
	table := render(t, twoStages().WriteTable)
	words := strings.Join(strings.Fields(table), " ")
	for _, want := range []string{
		"count mean µs median p99 share MB GB/s of read to submit to start",
		"coil 1 2 10.0 9.0 11.0 25.0% 5.00 500.0 50% up 2 10.0 9.0 11.0 25.0% 5.00 500.0 50% 2.0 3.0",
		"gaps 2 20.0 19.0 21.0 49.0% cycle",
		"add up to 99.0% of the wall clock",
		"Stage 0 is idle for 75.0%",
		"samples busy % power W in decode up 1 0.0 250.0",
		"0.5 J a token",
		"average over far longer than a kernel",
		"Dropped 124 spans",
	} {
		if !strings.Contains(words, want) {
			t.Errorf("the table lacks %q", want)
		}
	}
	for _, unwanted := range []string{"Prefill", "temperature", "\x1b"} {
		if strings.Contains(table, unwanted) {
			t.Errorf("the table has %q", unwanted)
		}
	}
	if !strings.HasSuffix(table, "Decode is bound by launches: launches and barriers 50%, memory 30%, arithmetic 20%.\n") {
		t.Error("the table does not end with the bound")
	}
	if t.Failed() {
		t.Log(table)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestWritersTakeAnEmptyProfileAndReportAFullDisk(t *testing.T) {
	for _, write := range []func(*Profile, io.Writer) error{(*Profile).WriteTable, (*Profile).WriteSVG, (*Profile).WriteTrace} {
		if text := render(t, func(w io.Writer) error { return write(new(Profile), w) }); strings.Contains(text, "NaN") {
			t.Errorf("an empty profile gave %s", text)
		}
		if err := write(twoStages(), fullDisk{}); !errors.Is(err, io.ErrShortWrite) {
			t.Errorf("error is %v", err)
		}
	}
}
