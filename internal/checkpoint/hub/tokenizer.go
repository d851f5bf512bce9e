package hub

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"time"

	"github.com/gptpipe/gptpipe/internal/checkpoint/gguf"
)

// FetchTokenizer is [Fetch] for a model's tokenizer alone, and downloads no weights. Of a
// GGUF file that is not in the cache it reads the header, and keeps nothing.
func FetchTokenizer(ctx context.Context, name string, options Options) (fs.FS, error) {
	model, err := parseName(name)
	if err != nil {
		return nil, err
	}
	settings, err := newSettings(options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	files, err := fetchTokenizer(ctx, model, settings)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, nameFullDisk(err, settings.CacheDir))
	}
	return files, nil
}

func fetchTokenizer(ctx context.Context, model modelName, settings settings) (fs.FS, error) {
	cache := newCache(settings, model.repo)
	cached, found := cache.lookUp(model.revision)
	switch {
	case found && model.gguf == "" && tokenizerSettled(cached):
		return os.DirFS(cached.path("")), nil
	case found && model.gguf != "" && cached.has(model.gguf):
		return gguf.OpenTokenizer(cached.path(model.gguf))
	}
	remote, first, err := connect(ctx, model, settings)
	if err != nil {
		return nil, err
	}
	defer remote.close()
	if model.gguf != "" {
		return remote.readTokenizer(ctx, first)
	}

	snapshot := cache.snapshot(first.commit())
	if err := install(ctx, remote, snapshot, first); err != nil {
		return nil, err
	}
	if err := obtainTokenizer(remote.obtainer(ctx, snapshot, first.revision)); err != nil {
		return nil, err
	}
	if !found { // else the revision stays with its snapshot, which may have weights
		err = cache.setRef(model.revision, snapshot.commit)
	}
	return os.DirFS(snapshot.path("")), err
}

// readTokenizer asks for a GGUF file, and hangs up once it has read the settings.
func (r *remote) readTokenizer(ctx context.Context, file remoteFile) (fs.FS, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(r.stallTimeout, func() {
		cancel(fmt.Errorf("%w: no data for %v (HF_HUB_DOWNLOAD_TIMEOUT)", ErrUnreachable, r.stallTimeout))
	})
	defer watchdog.Stop()
	response, err := r.request(ctx, http.MethodGet, r.fileURL(file.revision, file.name), 0, func(http.Header) bool { return false })
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, r.refusal(response, file.revision, file.name)
	}
	return gguf.ReadTokenizer(watchedReader{response.Body, watchdog, r.stallTimeout}, file.size)
}

// A watchedReader restarts a timer at each read.
type watchedReader struct {
	in      io.Reader
	timer   *time.Timer
	timeout time.Duration
}

func (w watchedReader) Read(p []byte) (int, error) {
	w.timer.Reset(w.timeout)
	return w.in.Read(p)
}
