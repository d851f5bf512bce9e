package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/gptpipe/gptpipe/internal/checkpoint/lora"
)

const (
	connectTimeout = 10 * time.Second
	maxRedirects   = 10
)

// remote is one repository on the hub.
type remote struct {
	settings
	repo   string
	origin *url.URL
	client http.Client
	close  func()
}

func newRemote(settings settings, repo string) (*remote, error) {
	origin, err := url.Parse(settings.endpoint)
	if err != nil || origin.Host == "" || origin.Scheme != "http" && origin.Scheme != "https" {
		return nil, errors.New("HF_ENDPOINT must be a URL that starts with https:// or http://")
	}
	r := &remote{settings: settings, repo: repo, origin: origin, close: func() {}}
	if settings.Client != nil {
		r.client = *settings.Client
	} else {
		transport := &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
			TLSHandshakeTimeout: connectTimeout,
		}
		r.client.Transport, r.close = transport, transport.CloseIdleConnections
	}
	// net/http would pass the token on to a subdomain or another port.
	r.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return r, nil
}

// remoteFile is the hub's description of a file.
type remoteFile struct {
	name     string
	revision string // its commit, so that a push cannot mix two versions, if the hub says
	etag     string
	size     int64 // -1 when the hub does not say
}

// commit names the snapshot of a repository's first file. For a mirror that does
// not tell, it makes a name up: the cache's layout allows no other kind.
func (f remoteFile) commit() string {
	if isCommit(f.revision) {
		return f.revision
	}
	return fmt.Sprintf("%x", sha1.Sum([]byte(f.revision+"\n"+f.etag)))
}

// describe asks for a file's commit, hash and size.
func (r *remote) describe(ctx context.Context, revision, name string) (file remoteFile, err error) {
	err = r.retry(ctx, func() (bool, error) {
		file, err = r.head(ctx, revision, name)
		return false, err
	})
	return file, err
}

// describeFirst drops a token that is refused where none is needed. The one that
// "hf auth login" saves expires, and only huggingface_hub renews it.
func (r *remote) describeFirst(ctx context.Context, model modelName) (remoteFile, error) {
	describe := func() (remoteFile, error) {
		file, err := r.describe(ctx, model.revision, model.firstFile())
		if _, missing := errors.AsType[fileError](err); missing && model.gguf == "" {
			if adapter, err := r.describe(ctx, model.revision, lora.ConfigFile); err == nil {
				return adapter, nil
			}
		}
		return file, err
	}
	file, err := describe()
	if errors.Is(err, ErrDenied) && r.Token != "" {
		r.Token = ""
		if public, err := describe(); err == nil {
			return public, nil
		}
	}
	return file, err
}

func (r *remote) head(ctx context.Context, revision, name string) (remoteFile, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.answerTimeout,
		fmt.Errorf("no answer in %v (HF_HUB_ETAG_TIMEOUT)", r.answerTimeout))
	defer cancel()

	file, commit := remoteFile{name: name, revision: revision, size: -1}, ""
	// A large file is described by the redirect to its store, whose own ETag is
	// no hash of the contents. Mirrors describe it in the last answer instead.
	described := func(header http.Header) bool {
		commit = cmp.Or(commit, header.Get("X-Repo-Commit"))
		file.etag = cmp.Or(file.etag, header.Get("X-Linked-Etag"))
		if size, err := strconv.ParseInt(header.Get("X-Linked-Size"), 10, 64); err == nil && size >= 0 {
			file.size = size
		}
		return (commit != "" || isCommit(revision)) && file.etag != "" && file.size >= 0
	}
	response, err := r.request(ctx, http.MethodHead, r.fileURL(revision, name), 0, described)
	if err != nil {
		return file, err
	}
	defer response.Body.Close()
	if !isRedirect(response) && response.StatusCode != http.StatusOK {
		return file, r.refusal(response, revision, name)
	}
	if commit != "" && !isCommit(revision) {
		if !isCommit(commit) {
			return file, fmt.Errorf("%w: %s gave %.50q as X-Repo-Commit; check HF_ENDPOINT and any proxy", ErrCorrupt, r.origin.Host, commit)
		}
		file.revision = commit
	}
	file.etag = strings.Trim(strings.TrimPrefix(cmp.Or(file.etag, response.Header.Get("ETag")), "W/"), `"`)
	if file.size < 0 {
		file.size = response.ContentLength
	}
	return file, nil
}

func (r *remote) fileURL(revision, name string) string {
	return r.endpoint + "/" + r.repo + "/resolve/" + url.PathEscape(revision) + "/" + (&url.URL{Path: name}).EscapedPath()
}

// request follows redirects until one satisfies enough, which sees the header of
// every answer. It asks for the bytes from offset on.
func (r *remote) request(ctx context.Context, method, address string, offset int64, enough func(http.Header) bool) (*http.Response, error) {
	for range maxRedirects {
		request, err := http.NewRequestWithContext(ctx, method, address, nil)
		if err != nil {
			return nil, err
		}
		request.Header.Set("User-Agent", "gptpipe")
		request.Header.Set("Accept-Encoding", "identity") // sizes and ranges count the file's own bytes
		if offset > 0 {
			request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
		}
		if r.Token != "" && r.isOrigin(request.URL) {
			request.Header.Set("Authorization", "Bearer "+r.Token)
		}
		response, err := r.client.Do(request)
		if err != nil {
			return nil, unreachable(ctx, request.URL.Host, err)
		}
		if enough(response.Header) || !isRedirect(response) {
			return response, nil
		}
		response.Body.Close()
		next, err := request.URL.Parse(response.Header.Get("Location"))
		if err != nil {
			return nil, fmt.Errorf("%w: %s redirects to an invalid address", ErrCorrupt, request.URL.Host)
		}
		address = next.String()
	}
	return nil, fmt.Errorf("%w: more than %d redirects", ErrCorrupt, maxRedirects)
}

func (r *remote) isOrigin(address *url.URL) bool {
	return address.Scheme == r.origin.Scheme && strings.EqualFold(address.Host, r.origin.Host)
}

func isRedirect(response *http.Response) bool {
	return response.StatusCode/100 == 3 && response.Header.Get("Location") != ""
}
