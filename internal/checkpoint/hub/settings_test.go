package hub

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// clearEnvironment hides the user's own settings, and returns a new home folder.
func clearEnvironment(t *testing.T) string {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "XDG_CACHE_HOME" || name == "TRANSFORMERS_OFFLINE" {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	return home
}

func mustSettings(t *testing.T, options Options) settings {
	t.Helper()
	s, err := newSettings(options)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestEachVariableOverridesTheCacheFolderBeforeIt(t *testing.T) {
	home := clearEnvironment(t)
	for _, c := range []struct{ variable, value, want string }{
		{"HF_HOME", "", ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", "~/xdg", "xdg/huggingface/hub"},
		{"HF_HOME", "$HOME/hf", "hf/hub"},
		{"HUGGINGFACE_HUB_CACHE", "~/old", "old"},
		{"HF_HUB_CACHE", "~/new", "new"},
	} {
		t.Setenv(c.variable, c.value)
		if got, want := filepath.Clean(mustSettings(t, Options{}).CacheDir), filepath.Join(home, c.want); got != want {
			t.Errorf("with %s=%s the cache is %s, want %s", c.variable, c.value, got, want)
		}
	}
	if got := mustSettings(t, Options{CacheDir: "given"}).CacheDir; got != "given" {
		t.Errorf("the option gave way to %s", got)
	}
}

func TestEachVariableOverridesTheTokenBeforeIt(t *testing.T) {
	writeTree(t, clearEnvironment(t), files{".cache/huggingface/token": "saved\n"})
	for _, c := range []struct{ variable, value, want string }{
		{"HF_TOKEN", "", "saved"},
		{"HF_TOKEN", "variable\r\n", "variable"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes", ""},
	} {
		t.Setenv(c.variable, c.value)
		if got := mustSettings(t, Options{}).Token; got != c.want {
			t.Errorf("with %s=%q the token is %q, want %q", c.variable, c.value, got, c.want)
		}
	}
}

func TestOfflineFollowsTheEnvironment(t *testing.T) {
	clearEnvironment(t)
	for value, want := range map[string]bool{"": false, "0": false, "1": true, "True": true, "on": true} {
		t.Setenv("HF_HUB_OFFLINE", value)
		if got := mustSettings(t, Options{}).Offline; got != want {
			t.Errorf("HF_HUB_OFFLINE=%s gave %t", value, got)
		}
	}
}
