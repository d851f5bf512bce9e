package hub

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// settings are Options with the environment filled in.
type settings struct {
	Options
	endpoint      string
	noSymlinks    bool
	answerTimeout time.Duration // for a file's description
	stallTimeout  time.Duration // between two pieces of a file
	backoff       time.Duration // before the first retry; each later one doubles it
}

func newSettings(options Options) (settings, error) {
	home, homeErr := hubHome()
	options.CacheDir = cmp.Or(options.CacheDir, envPath("HF_HUB_CACHE"), envPath("HUGGINGFACE_HUB_CACHE"))
	if options.CacheDir == "" {
		if homeErr != nil {
			return settings{}, fmt.Errorf("no folder for downloads: %w; set HF_HOME", homeErr)
		}
		options.CacheDir = filepath.Join(home, "hub")
	}
	if options.Token == "" && !isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		options.Token = cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"), savedToken(home))
	}
	options.Token = strings.TrimSpace(options.Token)
	options.Offline = options.Offline || isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE")))
	if options.Progress == nil {
		options.Progress = func(string, int64, int64) {}
	}
	return settings{
		Options:       options,
		endpoint:      strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		noSymlinks:    isTrue(os.Getenv("HF_HUB_DISABLE_SYMLINKS")),
		answerTimeout: envTimeout("HF_HUB_ETAG_TIMEOUT"),
		stallTimeout:  envTimeout("HF_HUB_DOWNLOAD_TIMEOUT"),
		backoff:       250 * time.Millisecond,
	}, nil
}

// hubHome is under ~/.cache on every system, unlike os.UserCacheDir.
func hubHome() (string, error) {
	if home := envPath("HF_HOME"); home != "" {
		return home, nil
	}
	if caches := envPath("XDG_CACHE_HOME"); caches != "" {
		return filepath.Join(caches, "huggingface"), nil
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(user, ".cache", "huggingface"), nil
}

// savedToken returns what "hf auth login" stored, or "". Public models need no
// token, so a file that cannot be read is no error.
func savedToken(home string) string {
	path := envPath("HF_TOKEN_PATH")
	if path == "" && home != "" {
		path = filepath.Join(home, "token")
	}
	token, _ := os.ReadFile(path)
	return string(token)
}

// envPath expands a leading ~ and the variables that are set, as Python does.
func envPath(variable string) string {
	path := os.Getenv(variable)
	if path == "~" || strings.HasPrefix(path, "~/") || strings.HasPrefix(path, "~"+string(filepath.Separator)) {
		if user, err := os.UserHomeDir(); err == nil {
			path = user + path[1:]
		}
	}
	return os.Expand(path, func(name string) string { return cmp.Or(os.Getenv(name), "$"+name) })
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

// envTimeout reads a number of seconds. People write huge ones to mean "never",
// which would overflow a Duration.
func envTimeout(variable string) time.Duration {
	const standard, longest = 10 * time.Second, 24 * time.Hour
	if seconds, err := strconv.ParseFloat(os.Getenv(variable), 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, longest.Seconds()) * float64(time.Second))
	}
	return standard
}
