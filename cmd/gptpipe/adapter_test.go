package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Package gpt holds an adapter's scores to peft's. Here each way to give one must agree.
func TestAdapterFlag(t *testing.T) {
	const data = "../../model/testdata/"
	base, adapter := t.TempDir(), t.TempDir()
	config := []byte(`{"peft_type": "LORA", "lora_alpha": 2, "base_model_name_or_path": "` + filepath.ToSlash(base) + `"}`)
	if err := errors.Join(
		os.CopyFS(base, os.DirFS(data+"base")), os.CopyFS(base, os.DirFS(data+"zip-f16-sharded")),
		os.CopyFS(adapter, os.DirFS(data+"finetunes/gpt2")), os.WriteFile(filepath.Join(adapter, "adapter_config.json"), config, 0o600),
	); err != nil {
		t.Fatal(err)
	}
	score := func(flags ...string) string {
		return succeed(t, "The weather", append([]string{"score", "--device", "cpu", "--json", "-"}, flags...)...)
	}
	merged := score("-m", base, "--adapter", adapter)
	if plain, named, alone := score("-m", base), score("-m", adapter), score("--adapter", adapter); plain == merged || named != merged || alone != merged {
		t.Errorf("with the adapter: %swithout: %sas the model: %sas the only flag: %s", merged, plain, named, alone)
	}
	for _, flags := range [][]string{{"-m", adapter}, {"-m", base, "--adapter", adapter}} {
		if got, want := succeed(t, "The", append(flags, "tokenize", "-")...), succeed(t, "The", "tokenize", "-m", base, "-"); got != want {
			t.Errorf("%q gives the tokens %s; the base model's are %s", flags, got, want)
		}
	}
	if got := execute(t, "", "bench", "--synthetic", "gpt2", "--adapter", adapter); got.status != exitUsage || !strings.Contains(got.stderr, "--adapter") {
		t.Errorf("with --synthetic: %+v", got)
	}
}
