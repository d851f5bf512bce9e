package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// blob names the file's contents in the cache. An ETag that is no hash is only
// unique to its address, and is not trusted as a file name.
func (f remoteFile) blob() string {
	if isHex(f.etag, sha1Digits) || isHex(f.etag, sha256Digits) {
		return f.etag
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(f.revision+"/"+f.name+"\n"+f.etag)))
}

// install puts a file in the snapshot, downloading it unless the cache has its
// contents already.
func install(ctx context.Context, r *remote, s snapshot, file remoteFile) error {
	if s.has(file.name) {
		return nil
	}
	lock, err := s.lock(ctx, file.blob())
	locked := err == nil
	if locked {
		defer lock.Close()
	} else if !errors.Is(err, errors.ErrUnsupported) { // as on some clusters' file systems
		return err
	}
	if s.has(file.name) {
		return nil // the lock's last holder fetched it
	}
	path := s.blobPath(file.blob())
	fresh := !isFile(path)
	if fresh {
		if err := downloadBlob(ctx, r, file, path, locked); err != nil {
			return err
		}
	}
	return s.link(file.name, file.blob(), fresh)
}

// downloadBlob completes path.incomplete, and renames it once it is verified.
// What a broken-off download leaves is kept for the next; what is corrupt is not.
// Without the blob's lock, the part is this call's alone.
func downloadBlob(ctx context.Context, r *remote, file remoteFile, path string, locked bool) error {
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return err
	}
	partPath := path + ".incomplete"
	if !locked {
		partPath = path + "." + rand.Text() + ".incomplete"
	}
	part, err := os.OpenFile(partPath, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return err
	}
	t := transfer{remote: r, file: file, part: part}
	err = errors.Join(t.complete(ctx), part.Close())
	if err == nil {
		return os.Rename(part.Name(), path)
	}
	if errors.Is(err, ErrCorrupt) || t.done == 0 || !locked {
		return errors.Join(err, os.Remove(part.Name()))
	}
	return err
}

// transfer is the download of one file.
type transfer struct {
	*remote
	file remoteFile
	part *os.File
	done int64 // bytes in part
}

func (t *transfer) complete(ctx context.Context) (err error) {
	if t.done, err = t.part.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	inherited := t.done > 0
	err = t.receiveAndVerify(ctx)
	if inherited && errors.Is(err, ErrCorrupt) {
		// The fault may lie in what an earlier run left, after a power cut say.
		if err := t.restart(); err != nil {
			return err
		}
		err = t.receiveAndVerify(ctx)
	}
	if err != nil {
		return err
	}
	t.Progress(t.file.name, t.done, t.done)
	return t.part.Sync()
}

func (t *transfer) restart() error {
	if t.done == 0 {
		return nil
	}
	t.done = 0
	return t.part.Truncate(0)
}

func (t *transfer) receiveAndVerify(ctx context.Context) error {
	if t.file.size < 0 || t.done < t.file.size {
		furthest := t.done
		err := t.retry(ctx, func() (bool, error) {
			err := t.receive(ctx)
			advanced := t.done > furthest
			furthest = max(furthest, t.done)
			return advanced, err
		})
		if err != nil {
			return err
		}
	}
	return t.verify()
}

// receive asks once for the rest of the file. It starts from the hub's own
// address each time, since the store's is signed and expires.
func (t *transfer) receive(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(t.stallTimeout, func() {
		cancel(fmt.Errorf("no data for %v (HF_HUB_DOWNLOAD_TIMEOUT)", t.stallTimeout))
	})
	defer watchdog.Stop()

	response, err := t.request(ctx, http.MethodGet, t.fileURL(t.file.revision, t.file.name), t.done,
		func(http.Header) bool { return false })
	if errors.Is(err, ErrUnreachable) {
		return transientError{error: err} // the hub answered a moment ago
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := t.align(response); err != nil {
		return err
	}

	buffer := make([]byte, 256<<10)
	for {
		watchdog.Reset(t.stallTimeout)
		n, readErr := response.Body.Read(buffer)
		watchdog.Stop() // a slow disk or callback is no stall
		if err := t.store(buffer[:n]); err != nil {
			return err
		}
		if errors.Is(readErr, io.EOF) && t.done >= t.file.size {
			return nil
		}
		if readErr != nil {
			return transientError{error: fmt.Errorf("%w: %s broke off after %d bytes: %w; run again to resume",
				ErrUnreachable, t.file.name, t.done, cmp.Or(context.Cause(ctx), readErr))}
		}
	}
}

// align makes the part end where the answer's body begins.
func (t *transfer) align(response *http.Response) error {
	switch response.StatusCode {
	case http.StatusOK:
		return t.restart()
	case http.StatusPartialContent, http.StatusRequestedRangeNotSatisfiable:
		if strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.done)) {
			return nil
		}
		wrongRange := transientError{error: fmt.Errorf("%w: the wrong range of %s", ErrCorrupt, t.file.name)}
		return cmp.Or[error](t.restart(), wrongRange)
	}
	return t.refusal(response, t.file.revision, t.file.name)
}

func (t *transfer) store(data []byte) error {
	if t.file.size >= 0 && t.done+int64(len(data)) > t.file.size {
		return fmt.Errorf("%w: %s runs past its declared %d bytes", ErrCorrupt, t.file.name, t.file.size)
	}
	n, err := t.part.WriteAt(data, t.done)
	t.done += int64(n)
	if n > 0 && t.done != t.file.size { // complete reports the end, once verified
		t.Progress(t.file.name, t.done, t.file.size)
	}
	return err
}

// verify checks what reached the disk. A large file's ETag is its SHA-256 and a
// small one's is its git object name; any other leaves only the size to check.
func (t *transfer) verify() error {
	if t.file.size >= 0 && t.done != t.file.size {
		return fmt.Errorf("%w: %s has %d bytes, not %d", ErrCorrupt, t.file.name, t.done, t.file.size)
	}
	var digest hash.Hash
	switch {
	case isHex(t.file.etag, sha256Digits):
		digest = sha256.New()
	case isHex(t.file.etag, sha1Digits):
		digest = sha1.New()
		fmt.Fprintf(digest, "blob %d\x00", t.done)
	default:
		return nil
	}
	if _, err := io.Copy(digest, io.NewSectionReader(t.part, 0, t.done)); err != nil {
		return err
	}
	if sum := hex.EncodeToString(digest.Sum(nil)); sum != t.file.etag {
		return fmt.Errorf("%w: %s has checksum %s, not %s, and was discarded; try again, and check any proxy or mirror",
			ErrCorrupt, t.file.name, sum, t.file.etag)
	}
	return nil
}
