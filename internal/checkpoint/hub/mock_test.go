package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	testRepo    = "org/name"
	testCommit  = "0123456789abcdef0123456789abcdef01234567"
	testToken   = "hf_secret"
	weightsFile = "model.safetensors"
	largeBytes  = 4096 // from which a file is kept in the store
)

// files is a repository's contents by name.
type files map[string]string

func large(seed string) string { return strings.Repeat(seed+" 0123456789", 3000) }

func plainRepo() files {
	return files{configFile: `{"model_type":"gpt2"}`, tokenizerFile: "{}", weightsFile: large("weights")}
}

// mockHub answers as the hub does: small files itself, and large ones by a
// redirect to a store on another port.
type mockHub struct {
	t          *testing.T
	hub, store *httptest.Server
	files      files
	settings   settings

	// intercept sees each request first, and returns true if it has answered.
	intercept func(w http.ResponseWriter, r *http.Request) bool
	// edit changes the hub's description of a file.
	edit func(http.Header)

	mu       sync.Mutex
	requests []*http.Request
}

func newMockHub(t *testing.T, repo files) *mockHub {
	m := &mockHub{t: t, files: repo, edit: func(http.Header) {}}
	m.hub, m.store = m.start(m.serveHub), m.start(m.serveStore)
	m.settings = settings{
		Options: Options{
			CacheDir: filepath.Join(t.TempDir(), "caché des modèles"),
			Token:    testToken,
			Progress: func(string, int64, int64) {},
		},
		endpoint:      m.hub.URL,
		answerTimeout: time.Minute,
		stallTimeout:  time.Minute,
		backoff:       time.Millisecond,
	}
	return m
}

func (m *mockHub) start(serve http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		m.requests = append(m.requests, r)
		m.mu.Unlock()
		if m.intercept == nil || !m.intercept(w, r) {
			serve(w, r)
		}
	}))
	m.t.Cleanup(server.Close)
	return server
}

func blobName(contents string) string {
	if len(contents) >= largeBytes {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(contents)))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(contents), contents)))
}

func (m *mockHub) serveHub(w http.ResponseWriter, r *http.Request) {
	rest, knownRepo := strings.CutPrefix(r.URL.EscapedPath(), "/"+testRepo+"/resolve/")
	revision, name, _ := strings.Cut(rest, "/")
	contents, exists := m.files[name]
	header := w.Header()
	header.Set("X-Repo-Commit", testCommit)
	switch {
	case !knownRepo:
		header.Set("X-Error-Code", "RepoNotFound")
	case !slices.Contains([]string{"main", "refs%2Fpr%2F1", testCommit}, revision):
		header.Set("X-Error-Code", "RevisionNotFound")
	case !exists:
		header.Set("X-Error-Code", "EntryNotFound")
	case len(contents) < largeBytes:
		header.Set("ETag", strconv.Quote(blobName(contents)))
		m.edit(header)
		http.ServeContent(w, r, name, time.Time{}, strings.NewReader(contents))
		return
	default:
		header.Set("X-Linked-Etag", strconv.Quote(blobName(contents)))
		header.Set("X-Linked-Size", strconv.Itoa(len(contents)))
		m.edit(header)
		http.Redirect(w, r, m.store.URL+"/store/"+name, http.StatusFound)
		return
	}
	m.edit(header)
	w.WriteHeader(http.StatusNotFound)
}

func (m *mockHub) serveStore(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("ETag", `"no-hash-7"`)
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(m.files[strings.TrimPrefix(r.URL.Path, "/store/")]))
}

func isDownload(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, "/store/")
}

// takeRequests returns the requests since the last call.
func (m *mockHub) takeRequests() []*http.Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	requests := m.requests
	m.requests = nil
	return requests
}

// takeRanges returns the Range header of each download since the last call.
func (m *mockHub) takeRanges() (ranges []string) {
	for _, r := range m.takeRequests() {
		if isDownload(r) {
			ranges = append(ranges, r.Header.Get("Range"))
		}
	}
	return ranges
}

func (m *mockHub) fetch(ctx context.Context, name string) (string, error) {
	model, err := parseName(name)
	if err != nil {
		return "", err
	}
	return fetch(ctx, model, m.settings)
}

// expect fetches the repository and checks that its folder holds just these files.
func (m *mockHub) expect(name string, want files) string {
	m.t.Helper()
	folder, err := m.fetch(m.t.Context(), name)
	if err != nil {
		m.t.Fatal(err)
	}
	if got := readTree(m.t, folder); !maps.Equal(got, want) {
		m.t.Fatalf("the folder holds %.20q, want %.20q", got, want)
	}
	return folder
}

func (m *mockHub) cachePath(parts ...string) string {
	return filepath.Join(m.settings.CacheDir, "models--org--name", filepath.Join(parts...))
}

func readTree(t *testing.T, root string) files {
	t.Helper()
	tree := files{}
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		contents, err := os.ReadFile(filepath.Join(root, name))
		tree[name] = string(contents)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func writeTree(t *testing.T, root string, tree files) {
	t.Helper()
	for name, contents := range tree {
		if err := writeAtomically(filepath.Join(root, name), strings.NewReader(contents)); err != nil {
			t.Fatal(err)
		}
	}
}
