package tuning

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// A Key says what settings were tuned for.
type Key struct {
	Device  string `yaml:"device"`
	Vendor  string `yaml:"vendor"`
	Driver  string `yaml:"driver"`
	Kernels string `yaml:"kernels"` // a digest of their sources
	Path    Path   `yaml:"path"`
	Fused   bool   `yaml:"fused"` // whether cycles may run as megakernels
	Weights string `yaml:"weights"`
	Block   Block  `yaml:"block,flow"`
	Blocks  int    `yaml:"blocks"`
	Vocab   int    `yaml:"vocab"`
	Context int    `yaml:"context"`
}

// SameTarget reports whether two keys are for the same device, model shape,
// precision and launch mode. They may differ in driver and kernels: settings are then
// still worth trying, but neither their times nor their correctness carry over.
func (k Key) SameTarget(other Key) bool {
	k.Driver, k.Kernels = other.Driver, other.Kernels
	return k == other
}

// A Block is the sizes of a transformer block, which decide the shape of nearly
// every matmul.
type Block struct {
	Width int `yaml:"width"`
	Heads int `yaml:"heads"`
	Inner int `yaml:"inner"`
}

// DefaultCacheDir returns the folder of saved results and compiled kernels for a
// user who names none.
func DefaultCacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "gptpipe"), nil
}

// Stem returns the path, without an extension, of what a cache keeps for the key.
// The driver and the kernels are not part of it, so that results and searches are
// still found after an upgrade.
func (k Key) Stem(cacheDir string) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q %v %t %q %d %d %d %d %d %d", k.Device, k.Vendor, k.Path, k.Fused,
		k.Weights, k.Block.Width, k.Block.Heads, k.Block.Inner, k.Blocks, k.Vocab, k.Context))
	return filepath.Join(cacheDir, "tuning", fmt.Sprintf("%x", digest[:8]))
}

// String returns "serial", "portable" or "tensor".
func (p Path) String() string { return [...]string{"serial", "portable", "tensor"}[p] }

// MarshalText returns the same as String.
func (p Path) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText accepts what String returns.
func (p *Path) UnmarshalText(text []byte) error {
	for known := Serial; known <= Tensor; known++ {
		if string(text) == known.String() {
			*p = known
			return nil
		}
	}
	return fmt.Errorf("there is no kernel path %.40q", text)
}
