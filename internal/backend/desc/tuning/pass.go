package tuning

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// A Build is all that decides which kernels a back end runs. The weights' values
// are not part of it.
type Build struct {
	Key        Key      `yaml:"key"`
	Model      string   `yaml:"model"` // its whole configuration, of which the key has only the sizes
	FirstBlock int      `yaml:"first_block"`
	EndBlock   int      `yaml:"end_block"`
	Settings   Settings `yaml:"settings,flow"` // complete, so that a new default makes a new build
}

// A pass records that a build gave right answers in a known-answer check.
type pass struct {
	Version int   `yaml:"version"`
	Build   Build `yaml:"build"`
	Rows    int   `yaml:"rows"` // of the largest cycle that was checked
}

// id names a build. fmt prints a map in the order of its keys.
func (b Build) id() string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%#v", b))
	return fmt.Sprintf("%x", digest[:8])
}

func (b Build) passPath(cacheDir string) string {
	return filepath.Join(cacheDir, "checks", b.id()+".yaml")
}

// Passed reports whether the cache records a pass of the build, with cycles of at
// least so many rows. A record that cannot be read only costs another check.
func (b Build) Passed(cacheDir string, rows int) bool {
	var p pass
	path := b.passPath(cacheDir)
	err := ReadYAML(os.DirFS(filepath.Dir(path)), filepath.Base(path), &p)
	return err == nil && p.Build.id() == b.id() && p.Rows >= rows
}

// RecordPass writes a pass where [Build.Passed] finds it.
func (b Build) RecordPass(cacheDir string, rows int) error {
	return WriteYAML(b.passPath(cacheDir), pass{Version: Version, Build: b, Rows: rows})
}
