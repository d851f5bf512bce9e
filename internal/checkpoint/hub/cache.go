package hub

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// cache is one repository's part of huggingface_hub's cache:
//
//	models--org--name/blobs/BLOB                 contents, named by their hash
//	models--org--name/snapshots/COMMIT/FILE      a relative link to a blob
//	models--org--name/.no_exist/COMMIT/FILE      empty: the commit lacks this file
//	models--org--name/refs/REVISION              the commit of a branch or tag
//	.locks/models--org--name/BLOB.lock           held while a blob is written
type cache struct {
	dir, lockDir string
	noSymlinks   bool
}

// The umask narrows these, so a cache shared by a group stays writable by it.
const (
	dirMode  = 0o777
	fileMode = 0o666
)

func newCache(settings settings, repo string) cache {
	folder := "models--" + strings.ReplaceAll(repo, "/", "--")
	return cache{
		dir:        filepath.Join(settings.CacheDir, folder),
		lockDir:    filepath.Join(settings.CacheDir, ".locks", folder),
		noSymlinks: settings.noSymlinks,
	}
}

func (c cache) blobPath(blob string) string    { return filepath.Join(c.dir, "blobs", blob) }
func (c cache) refPath(revision string) string { return filepath.Join(c.dir, "refs", revision) }

// lookUp returns the snapshot that the revision named when it was last fetched.
func (c cache) lookUp(revision string) (snapshot, bool) {
	if isCommit(revision) {
		return c.snapshot(revision), true
	}
	ref, err := os.ReadFile(c.refPath(revision))
	commit := strings.TrimSpace(string(ref))
	return c.snapshot(commit), err == nil && isCommit(commit)
}

func (c cache) setRef(revision, commit string) error {
	if known, found := c.lookUp(revision); found && known.commit == commit {
		return nil
	}
	return writeAtomically(c.refPath(revision), strings.NewReader(commit))
}

// lock waits until no other goroutine or process is writing the blob. The system
// frees the lock of a process that dies.
func (c cache) lock(ctx context.Context, blob string) (io.Closer, error) {
	if err := os.MkdirAll(c.lockDir, dirMode); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(c.lockDir, blob+".lock"), flock.SetPermissions(fileMode))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, fmt.Errorf("locking %s: %w", lock.Path(), err)
	}
	return lock, nil
}

// snapshot is what the cache knows of one commit.
type snapshot struct {
	cache
	commit string
}

func (c cache) snapshot(commit string) snapshot { return snapshot{c, commit} }

func (s snapshot) path(name string) string {
	return filepath.Join(s.dir, "snapshots", s.commit, name)
}

func (s snapshot) lackingPath(name string) string {
	return filepath.Join(s.dir, ".no_exist", s.commit, name)
}

func (s snapshot) has(name string) bool   { return isFile(s.path(name)) }
func (s snapshot) lacks(name string) bool { return isFile(s.lackingPath(name)) }

func (s snapshot) markLacking(name string) error {
	if err := os.MkdirAll(filepath.Dir(s.lackingPath(name)), dirMode); err != nil {
		return err
	}
	return os.WriteFile(s.lackingPath(name), nil, fileMode)
}

// link makes the blob appear under the name. Where links are not allowed, as for
// most Windows accounts, it moves a fresh blob and copies an older one, to which
// other snapshots may point.
func (s snapshot) link(name, blob string, fresh bool) error {
	path, blobPath := s.path(name), s.blobPath(blob)
	target, err := filepath.Rel(filepath.Dir(path), blobPath)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return err
	}
	if s.has(name) {
		return nil // a link that was dangling until the blob came back
	}
	_ = os.Remove(path) // a link that dangles still, if anything
	if !s.noSymlinks && os.Symlink(target, path) == nil {
		return nil
	}
	if fresh {
		return os.Rename(blobPath, path)
	}
	contents, err := os.Open(blobPath)
	if err != nil {
		return err
	}
	defer contents.Close()
	return writeAtomically(path, contents)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func writeAtomically(path string, contents io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return err
	}
	file, err := os.OpenFile(path+"."+rand.Text()+".tmp", os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = io.Copy(file, contents)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// nameFullDisk adds what to do to an error that a full disk caused.
func nameFullDisk(err error, cacheDir string) error {
	const windowsHandleDiskFull, windowsDiskFull = 39, 112
	errno, _ := errors.AsType[syscall.Errno](err)
	if errno == syscall.ENOSPC || errno == syscall.EDQUOT ||
		runtime.GOOS == "windows" && (errno == windowsHandleDiskFull || errno == windowsDiskFull) {
		return fmt.Errorf("the disk that holds %s is full; free some space and the download will resume, "+
			"or set HF_HUB_CACHE to another disk: %w", cacheDir, err)
	}
	return err
}
