package hub

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// breakOff sends the next 1,000 bytes of a download, and then calls end.
func (m *mockHub) breakOff(times int32, end func(*http.Request)) {
	var count atomic.Int32
	m.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if !isDownload(r) || count.Add(1) > times {
			return false
		}
		m.serveStore(&cutWriter{w, func() { end(r) }}, r)
		return true
	}
}

type cutWriter struct {
	http.ResponseWriter
	end func()
}

func (c *cutWriter) Write(data []byte) (int, error) {
	_, _ = c.ResponseWriter.Write(data[:1000])
	c.ResponseWriter.(http.Flusher).Flush()
	c.end()
	panic(http.ErrAbortHandler)
}

func (m *mockHub) partPath() string {
	return m.cachePath("blobs", blobName(m.files[weightsFile])+".incomplete")
}

func TestADroppedConnectionResumes(t *testing.T) {
	const drops = maxAttempts + 2 // each gains something, so none counts
	m := newMockHub(t, plainRepo())
	m.breakOff(drops, func(*http.Request) {})
	var progress []int64
	m.settings.Progress = func(file string, done, total int64) {
		if file == weightsFile && total == int64(len(m.files[file])) {
			progress = append(progress, done)
		}
	}
	m.expect(testRepo, m.files)

	want := []string{""}
	for i := range drops {
		want = append(want, "bytes="+strconv.Itoa(1000*(i+1))+"-")
	}
	if got := m.takeRanges(); !slices.Equal(got, want) {
		t.Errorf("asked for %q, want %q", got, want)
	}
	if len(progress) <= drops || !slices.IsSorted(progress) || slices.Max(progress) != int64(len(m.files[weightsFile])) {
		t.Errorf("progress went %v", progress)
	}
}

func TestAStalledConnectionResumes(t *testing.T) {
	m := newMockHub(t, plainRepo())
	m.settings.stallTimeout = 300 * time.Millisecond
	m.breakOff(1, func(r *http.Request) { <-r.Context().Done() })
	m.expect(testRepo, m.files)
}

func TestTheNextRunResumesACancelledOne(t *testing.T) {
	m := newMockHub(t, plainRepo())
	m.breakOff(1, func(r *http.Request) { <-r.Context().Done() })
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m.settings.Progress = func(file string, done, _ int64) {
		if file == weightsFile && done == 1000 {
			cancel()
		}
	}
	if _, err := m.fetch(ctx, testRepo); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want %v", err, context.Canceled)
	}
	m.expect(testRepo, m.files)
	if got, want := m.takeRanges(), []string{"", "bytes=1000-"}; !slices.Equal(got, want) {
		t.Errorf("asked for %q, want %q", got, want)
	}
}

func TestAnUnusablePartIsStartedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		part        string
		ignoreRange bool
	}{
		"damaged":                   {part: "garbage"},
		"too long":                  {part: large("weights") + "x"},
		"a store that has no Range": {part: "weights", ignoreRange: true},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMockHub(t, plainRepo())
			writeTree(t, "", files{m.partPath(): c.part})
			m.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
				if c.ignoreRange {
					r.Header.Del("Range")
				}
				return false
			}
			m.expect(testRepo, m.files)
		})
	}
}

func TestWrongContentsLeaveNothingInTheCache(t *testing.T) {
	for _, c := range []struct{ file, sent, names string }{
		{weightsFile, large("WEIGHTS"), "checksum"},
		{weightsFile, large("WEIGHTS") + "x", "runs past"},
		{tokenizerFile, "[]", "checksum"},
	} {
		m := newMockHub(t, plainRepo())
		m.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method != http.MethodGet || !strings.HasSuffix(r.URL.Path, c.file) {
				return false
			}
			_, _ = w.Write([]byte(c.sent))
			return true
		}
		_, err := m.fetch(t.Context(), testRepo)
		wantError(t, err, ErrCorrupt, c.names)
		for path := range readTree(t, m.cachePath()) {
			if strings.HasSuffix(path, "/"+c.file) || strings.Contains(path, blobName(m.files[c.file])) || path == "refs/main" {
				t.Errorf("a wrong %s left %s", c.file, path)
			}
		}
	}
}

func TestEachRefusalHasItsOwnHandling(t *testing.T) {
	for _, c := range []struct {
		status        int
		header, value string
		token         string
		kind          error
		names         string
		requests      int
	}{
		{401, "X-Error-Code", "RepoNotFound", "", ErrDenied, "set HF_TOKEN if it is private", 1},
		{401, "X-Error-Code", "", testToken, ErrDenied, "the token was refused", 2},
		{401, "X-Error-Code", "RepoNotFound", testToken, ErrDenied, "check the model's name", 2},
		{402, "X-Error-Code", "EgressLimitReached", testToken, ErrRateLimited, "download allowance", 1},
		{403, "X-Error-Code", "GatedRepo", testToken, ErrDenied, "accept its terms", 2},
		{403, "X-Error-Message", "Access to this resource is disabled.", "", ErrDenied, "is disabled", 1},
		{451, "X-Error-Message", "Not here", "", ErrDenied, `says "Not here"`, 1},
		{404, "X-Error-Code", "RepoNotFound", testToken, ErrNotFound, "check its name", 1},
		{404, "X-Error-Code", "RevisionNotFound", "", ErrNotFound, `revision "main"`, 1},
		{404, "X-Error-Code", "EntryNotFound", "", ErrNotFound, configFile, 2}, // it may be an adapter
		{429, "Retry-After", "0", "", ErrRateLimited, "try again later", maxAttempts},
		{429, "Retry-After", "3600", "", ErrRateLimited, "in 1h0m0s", 1},
		{429, "RateLimit", `"api";r=0;t=300`, "", ErrRateLimited, "in 5m0s", 1},
		{429, "RateLimit", `"resolvers";r=2999;t=300`, "", ErrRateLimited, "try again later", maxAttempts},
		{503, "RateLimit", `"resolvers";r=2999;t=300`, "", ErrUnreachable, "HTTP 503", maxAttempts},
		{302, "Location", "/again", "", ErrCorrupt, "redirects", maxRedirects},
	} {
		m := newMockHub(t, nil)
		m.settings.Token = c.token
		m.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set(c.header, c.value)
			w.WriteHeader(c.status)
			return true
		}
		_, err := m.fetch(t.Context(), testRepo)
		wantError(t, err, c.kind, c.names)
		if got := len(m.takeRequests()); got != c.requests {
			t.Errorf("%v took %d requests, want %d", err, got, c.requests)
		}
	}
}

func TestARefusalKeepsWhatHasArrived(t *testing.T) {
	m := newMockHub(t, plainRepo())
	writeTree(t, "", files{m.partPath(): "weights"})
	m.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if isDownload(r) {
			w.WriteHeader(http.StatusPaymentRequired)
		}
		return isDownload(r)
	}
	_, err := m.fetch(t.Context(), testRepo)
	wantError(t, err, ErrDenied, "HTTP 402")
	if part, err := os.ReadFile(m.partPath()); string(part) != "weights" {
		t.Errorf("the part is now %q, %v", part, err)
	}
}

func TestADownloadWithNoLockSharesNoPart(t *testing.T) {
	m := newMockHub(t, plainRepo())
	writeTree(t, "", files{m.partPath(): "another's"})
	r, err := newRemote(m.settings, testRepo)
	if err != nil {
		t.Fatal(err)
	}
	defer r.close()
	weights := m.files[weightsFile]
	file := remoteFile{name: weightsFile, revision: testCommit, etag: blobName(weights), size: int64(len(weights))}
	if err := downloadBlob(t.Context(), r, file, m.cachePath("blobs", file.etag), false); err != nil {
		t.Fatal(err)
	}
	if got := readTree(t, m.cachePath("blobs")); !maps.Equal(got, files{file.etag: weights, file.etag + ".incomplete": "another's"}) {
		t.Errorf("the cache holds %.20q", got)
	}
}

func TestAnExpiredTokenStillGetsAPublicModel(t *testing.T) {
	m := newMockHub(t, plainRepo())
	m.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		signed := r.Header.Get("Authorization") != ""
		if signed {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return signed
	}
	m.expect(testRepo, m.files)
}

func TestAPassingRateLimitIsWaitedOut(t *testing.T) {
	m := newMockHub(t, plainRepo())
	start := time.Now()
	m.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
		if time.Since(start) > 500*time.Millisecond { // longer than all the retries without Retry-After
			return false
		}
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	}
	m.expect(testRepo, m.files)
}

func TestNoNetworkIsOneClearMessage(t *testing.T) {
	m := newMockHub(t, plainRepo())
	m.hub.Close()
	_, err := m.fetch(t.Context(), testRepo)
	wantError(t, err, ErrUnreachable, "the model is not cached")

	silent := newMockHub(t, plainRepo())
	silent.settings.answerTimeout = 50 * time.Millisecond
	silent.intercept = func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true }
	_, err = silent.fetch(t.Context(), testRepo)
	wantError(t, err, ErrUnreachable, "HF_HUB_ETAG_TIMEOUT")
}

func TestAFullDiskIsNamed(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux's /dev/full")
	}
	m := newMockHub(t, plainRepo())
	if err := errors.Join(os.MkdirAll(m.cachePath("blobs"), dirMode), os.Symlink("/dev/full", m.partPath())); err != nil {
		t.Fatal(err)
	}
	clearEnvironment(t)
	t.Setenv("HF_ENDPOINT", m.hub.URL+"/")
	_, err := Fetch(t.Context(), testRepo, Options{CacheDir: m.settings.CacheDir})
	if want := "the disk that holds " + m.settings.CacheDir + " is full"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}
