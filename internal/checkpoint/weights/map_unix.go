//go:build unix

package weights

import (
	"errors"
	"math"
	"os"
	"syscall"
)

func mapFile(file *os.File, size int64) (memory []byte, unmap func() error, err error) {
	if size > math.MaxInt {
		return nil, nil, errors.ErrUnsupported
	}
	memory, err = syscall.Mmap(int(file.Fd()), 0, int(size), syscall.PROT_READ, syscall.MAP_SHARED)
	return memory, func() error { return syscall.Munmap(memory) }, err
}
