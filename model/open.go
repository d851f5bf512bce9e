package model

import (
	"fmt"
	"io/fs"
)

// Open opens the checkpoint in a folder or file.
func Open(path string) (*Checkpoint, error) {
	return nil, fmt.Errorf("%w: reading %s", ErrUnsupported, path)
}

// OpenFS opens the checkpoint at the root of a file system.
func OpenFS(fs.FS) (*Checkpoint, error) {
	return nil, fmt.Errorf("%w: reading a file system", ErrUnsupported)
}
