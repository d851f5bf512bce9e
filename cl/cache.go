package cl

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// cacheMagic opens every entry and is part of every key. An entry is this
// line, a checksum, and the binary.
const cacheMagic = "gptpipe OpenCL binary 2\n"

// A cacheEntry is the path of one program's binary.
type cacheEntry string

func newCacheEntry(dir string, d *Device, source, options string, edited bool) cacheEntry {
	key := sha256.New()
	for _, part := range []string{
		cacheMagic, d.Platform.Name, d.Platform.Version, d.Vendor, d.Name, d.Version, d.DriverVersion, options, source,
	} {
		fmt.Fprintf(key, "%d:%s", len(part), part)
	}
	if edited {
		fmt.Fprint(key, "edited")
	}
	return cacheEntry(filepath.Join(dir, fmt.Sprintf("%x.clbin", key.Sum(nil))))
}

// checksum covers the entry's name too, so that a whole binary of another program or driver
// does not pass for this one.
func (e cacheEntry) checksum(binary []byte) [sha256.Size]byte {
	sum := sha256.New()
	sum.Write([]byte(filepath.Base(string(e))))
	sum.Write(binary)
	return [sha256.Size]byte(sum.Sum(nil))
}

// load returns the binary if it is whole. Drivers trust what they are given,
// and some crash on a damaged binary.
func (e cacheEntry) load() ([]byte, bool) {
	data, err := os.ReadFile(string(e))
	data, ok := bytes.CutPrefix(data, []byte(cacheMagic))
	if err != nil || !ok || len(data) <= sha256.Size {
		return nil, false
	}
	sum, binary := [sha256.Size]byte(data), data[sha256.Size:]
	return binary, sum == e.checksum(binary)
}

// store writes the entry under another name first, so that no reader sees part
// of it. The folder is private because binaries are code.
func (e cacheEntry) store(binary []byte) error {
	dir := filepath.Dir(string(e))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, "*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	sum := e.checksum(binary)
	_, err = file.Write(bytes.Join([][]byte{[]byte(cacheMagic), sum[:], binary}, nil))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), string(e))
}
