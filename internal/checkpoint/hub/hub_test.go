package hub

import (
	"errors"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

func wantError(t *testing.T, err, kind error, names string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), names) {
		t.Errorf("got %v, want %q naming %q", err, kind, names)
	}
}

func TestOnlyTheNeededFilesAreFetchedAndOnlyOnce(t *testing.T) {
	const index = `{"weight_map":{"a":"part-1","b":"sub/part-2","c":"part-1"}}`
	for name, c := range map[string]struct{ needed, others files }{
		"safetensors": {
			files{weightsFile: large("w"), tokenizerFile: "{}", "tokenizer_config.json": "{ }", "generation_config.json": "g"},
			files{"pytorch_model.bin": large("p"), vocabularyFile: "v", mergesFile: "m", "README.md": "r"},
		},
		"sharded safetensors": {
			files{"model.safetensors.index.json": index, "part-1": large("1"), "sub/part-2": large("2"), tokenizerFile: "{}"},
			files{"pytorch_model.bin": large("p"), "part-3": large("3")},
		},
		"pytorch with a split tokenizer": {
			files{"pytorch_model.bin": large("p"), vocabularyFile: "v", mergesFile: "", "added_tokens.json": "a", "special_tokens_map.json": "s"},
			files{"tf_model.h5": large("t")},
		},
		"sharded pytorch with no tokenizer": {
			files{"pytorch_model.bin.index.json": "\uFEFF" + index, "part-1": large("1"), "sub/part-2": large("2")},
			files{"model.gguf": large("g")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.needed[configFile] = "{}"
			maps.Copy(c.others, c.needed)
			m := newMockHub(t, c.others)
			m.expect(testRepo, c.needed)
			m.takeRequests()
			m.expect(testRepo, c.needed)
			m.expect(testRepo+"@"+testCommit, c.needed)
			if requests := m.takeRequests(); len(requests) > 0 {
				t.Errorf("a cached model cost a request for %s", requests[0].URL)
			}
		})
	}
}

func TestAGGUFFileComesAlone(t *testing.T) {
	m := newMockHub(t, files{"q/a.gguf": large("a"), "q/b.gguf": large("b")})
	path, err := m.fetch(t.Context(), testRepo+"/q/a.gguf@refs/pr/1")
	if want := m.cachePath("snapshots", testCommit, "q", "a.gguf"); err != nil || path != want {
		t.Fatalf("got %q, %v; want %q", path, err, want)
	}
	if got := readTree(t, m.cachePath("snapshots", testCommit)); !maps.Equal(got, files{"q/a.gguf": large("a")}) {
		t.Errorf("the snapshot holds %.20q", got)
	}
	_, err = m.fetch(t.Context(), testRepo)
	wantError(t, err, ErrNotFound, "org/name/file.gguf")
}

func TestTheLayoutIsHuggingFaceHubs(t *testing.T) {
	m := newMockHub(t, plainRepo())
	folder := m.expect(testRepo, m.files)
	tree := readTree(t, m.cachePath())
	if _, marked := tree[".no_exist/"+testCommit+"/added_tokens.json"]; !marked || tree["refs/main"] != testCommit {
		t.Errorf("the cache holds %q", slices.Sorted(maps.Keys(tree)))
	}
	// From "printf '{}' | git hash-object --stdin".
	const blob = "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b"
	if target, err := os.Readlink(filepath.Join(folder, tokenizerFile)); runtime.GOOS != "windows" && target != blob {
		t.Errorf("the link is %q, %v; want %q", target, err, blob)
	}
}

func TestWithoutSymlinksFilesAreMovedIntoPlace(t *testing.T) {
	m := newMockHub(t, plainRepo())
	m.settings.noSymlinks = true
	info, err := os.Lstat(filepath.Join(m.expect(testRepo, m.files), weightsFile))
	if blobs := readTree(t, m.cachePath("blobs")); err != nil || !info.Mode().IsRegular() || len(blobs) > 0 {
		t.Errorf("got %v, %v and %d blobs; want a plain file and no second copy", info, err, len(blobs))
	}
}

func TestACacheThatAnotherProgramFilled(t *testing.T) {
	m := newMockHub(t, plainRepo())
	weightsOnly := files{configFile: m.files[configFile], weightsFile: m.files[weightsFile]}
	writeTree(t, m.cachePath(), files{"refs/main": testCommit})
	writeTree(t, m.cachePath("snapshots", testCommit), weightsOnly)

	m.settings.Offline = true
	m.expect(testRepo, weightsOnly)
	_, err := m.fetch(t.Context(), testRepo+"@v2")
	wantError(t, err, ErrUnreachable, "HF_HUB_OFFLINE")
	if len(m.takeRequests()) > 0 {
		t.Error("offline mode made a request")
	}

	m.settings.Offline = false
	m.expect(testRepo, m.files)
	if len(m.takeRanges()) > 0 {
		t.Error("the weights were fetched again with the tokenizer")
	}
}

func TestADeletedBlobIsFetchedAgain(t *testing.T) {
	m := newMockHub(t, plainRepo())
	m.expect(testRepo, m.files)
	if err := os.RemoveAll(m.cachePath("blobs")); err != nil {
		t.Fatal(err)
	}
	m.expect(testRepo, m.files)
}

// Each Fetch opens the lock file for itself, so goroutines contend as processes do.
func TestConcurrentFetchesDownloadOnce(t *testing.T) {
	m := newMockHub(t, plainRepo())
	var fetches sync.WaitGroup
	for range 6 {
		fetches.Go(func() {
			folder, err := m.fetch(t.Context(), testRepo)
			if weights, _ := os.ReadFile(filepath.Join(folder, weightsFile)); err != nil || string(weights) != m.files[weightsFile] {
				t.Errorf("got %d bytes of weights, %v", len(weights), err)
			}
		})
	}
	fetches.Wait()
	if downloads := len(m.takeRanges()); downloads != 1 {
		t.Errorf("the weights were downloaded %d times", downloads)
	}
}

func TestMirrorsMayOmitHeaders(t *testing.T) {
	for _, omitted := range []string{"X-Repo-Commit", "X-Linked-Etag", "X-Linked-Size", "ETag", "X-Error-Code"} {
		t.Run(omitted, func(t *testing.T) {
			m := newMockHub(t, plainRepo())
			m.edit = func(header http.Header) { header.Del(omitted) }
			m.expect(testRepo, m.files)
			m.settings.Offline = true
			m.expect(testRepo, m.files)
			if _, err := os.Stat(m.cachePath(".no_exist")); (err == nil) == (omitted == "X-Error-Code") {
				t.Errorf("a file is marked as lacking only on the hub's word, but: %v", err)
			}
		})
	}
}

func TestTheTokenGoesToNoOtherHost(t *testing.T) {
	m := newMockHub(t, plainRepo())
	m.settings.Client = &http.Client{}                                // whose own policy would pass it to another port
	m.edit = func(header http.Header) { header.Del("X-Linked-Size") } // so that HEAD is redirected too
	m.expect(testRepo, m.files)
	for _, r := range m.takeRequests() {
		want := ""
		if "http://"+r.Host == m.hub.URL {
			want = "Bearer " + testToken
		}
		if got := r.Header.Get("Authorization"); got != want {
			t.Errorf("%s %s carried %q, want %q", r.Method, r.URL, got, want)
		}
	}
}

func TestNoNameFromTheServerLeavesTheCache(t *testing.T) {
	const outside = "../../../escaped"
	shard := func(name string) func(*mockHub) {
		return func(m *mockHub) {
			delete(m.files, weightsFile)
			m.files["model.safetensors.index.json"] = `{"weight_map":{"a":"` + name + `"}}`
		}
	}
	header := func(key string) func(*mockHub) {
		return func(m *mockHub) { m.edit = func(h http.Header) { h.Set(key, outside) } }
	}
	for name, c := range map[string]struct {
		arrange func(*mockHub)
		want    error
	}{
		"commit":           {header("X-Repo-Commit"), ErrCorrupt},
		"etag":             {header("X-Linked-Etag"), nil},
		"shard":            {shard("../" + outside), ErrCorrupt},
		"shard on Windows": {shard(`..\\..\\..\\..\\escaped`), ErrCorrupt},
		"shard on a drive": {shard("C:escaped"), ErrCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMockHub(t, plainRepo())
			c.arrange(m)
			if _, err := m.fetch(t.Context(), testRepo); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
			for path := range readTree(t, filepath.Dir(m.settings.CacheDir)) {
				if strings.Contains(path, "escaped") {
					t.Errorf("%s was written", path)
				}
			}
		})
	}
}

func TestRepositoriesThatCannotRun(t *testing.T) {
	for _, c := range []struct {
		repo  files
		kind  error
		names string
	}{
		{files{configFile: `{"model_type":"falcon"}`, weightsFile: large("w")}, errors.ErrUnsupported, "falcon"},
		{files{configFile: "{}", "tf_model.h5": large("w")}, errors.ErrUnsupported, "pytorch_model.bin"},
		{files{configFile: "{}", "model.safetensors.index.json": `{"weight_map":{"a":"gone"}}`}, ErrNotFound, "gone"},
		{files{configFile: "{}", "model.safetensors.index.json": `{"weight`}, ErrCorrupt, "index.json"},
	} {
		m := newMockHub(t, c.repo)
		_, err := m.fetch(t.Context(), testRepo)
		wantError(t, err, c.kind, c.names)
		if len(m.takeRanges()) > 0 {
			t.Errorf("%s: weights were downloaded for nothing", c.names)
		}
	}
}

func TestBadNamesAreRefused(t *testing.T) {
	for _, name := range []string{"", "a/b/c", "../b", "a--b/c", "a b", "a/b@", "a/b@../x", "a/b/../c.gguf", "/a", "a/b?x"} {
		if model, err := parseName(name); !errors.Is(err, ErrName) {
			t.Errorf("%q gave %+v, %v", name, model, err)
		}
	}
}
