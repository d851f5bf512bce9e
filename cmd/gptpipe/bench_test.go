package main

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestBenchReportsWhatWasAskedFor(t *testing.T) {
	got := jsonLines[map[string]any](t, succeed(t, "", onFable("bench", "--json", "--only", "read,batch", "--batch", "2")...))[0]
	if got["device"] != "cpu" {
		t.Errorf("got %v", got)
	}
	maps.DeleteFunc(got, func(key string, value any) bool {
		rate, _ := value.(float64)
		return !strings.HasSuffix(key, "_s") || rate <= 0
	})
	if keys := slices.Sorted(maps.Keys(got)); !slices.Equal(keys, []string{"batch_tok_s", "read_gb_s"}) {
		t.Errorf("the rates are %v", keys)
	}
}
