package desc

import (
	"bytes"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/kernels"
)

func TestSignaturesAreReadFromTheSource(t *testing.T) {
	got := signaturesOf(`// KERNEL void in_a_comment(int a)
KERNEL void first(int count, global const Plan *restrict plan,
                  float scale, global float *out) {}`)
	want := []parameter{{"count", "int"}, {"plan", "*"}, {"scale", "float"}, {"out", "*"}}
	if len(got) != 1 || !slices.Equal(got["first"], want) {
		t.Errorf("got %v, want first%v", got, want)
	}
}

func TestAnArgumentMustMatchAParametersNameAndType(t *testing.T) {
	b, err := New(deviceOfKind(t, "cpu"), random(t, tinyModel), backend.Config{Slots: 1, Logger: zap.NewNop()}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	k := b.kernels.score
	if err := k.set("first", 1); err != nil {
		t.Error(err)
	}
	for name, value := range map[string]any{"first": float32(1), "plan": 1, "segments": nil, "absent": 1} {
		if err := k.set(name, value); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("setting %s to %#v: %v", name, value, err)
		}
	}
}

// OpenCL promises nothing of their accuracy.
func TestOnlyNVIDIAsSourcesUseNativeFunctions(t *testing.T) {
	var users []string
	err := fs.WalkDir(kernels.Sources(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.Contains(name, "hopper") || name == "fused/prompt.cl" {
			return err
		}
		text, err := fs.ReadFile(kernels.Sources(), name)
		if bytes.Contains(text, []byte("native_")) {
			users = append(users, name)
		}
		return err
	})
	if err != nil || !slices.Equal(users, []string{"primitives/nvidia.h"}) {
		t.Errorf("native functions are in %q (%v); use those of primitives.h", users, err)
	}
}
