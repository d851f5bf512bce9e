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
	Programs   string   `yaml:"programs"`      // a digest of what was compiled, with its constants
}

// A Pass is what is known of a build that gave right answers in a known-answer check.
type Pass struct {
	Rows          int     `yaml:"rows"`            // of the largest cycle that was checked
	RowsPerSecond float64 `yaml:"rows_per_second"` // that the device scored, or 0 if it was not timed
}

type passFile struct {
	Version int   `yaml:"version"`
	Build   Build `yaml:"build"`
	Pass    `yaml:",inline"`
}

// id names a build. fmt prints a map in the order of its keys.
func (b Build) id() string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%#v", b))
	return fmt.Sprintf("%x", digest[:8])
}

func (b Build) passPath(cacheDir string) string {
	return filepath.Join(cacheDir, "checks", b.id()+".yaml")
}

// LastPass returns the pass of the build that a cache records, if cacheDir is not empty.
// A record that cannot be read only costs another check.
func (b Build) LastPass(cacheDir string) (Pass, bool) {
	if cacheDir == "" {
		return Pass{}, false
	}
	var file passFile
	path := b.passPath(cacheDir)
	err := ReadYAML(os.DirFS(filepath.Dir(path)), filepath.Base(path), &file)
	return file.Pass, err == nil && file.Build.id() == b.id()
}

// RecordPass writes a pass where [Build.LastPass] finds it.
func (b Build) RecordPass(cacheDir string, pass Pass) error {
	return WriteYAML(b.passPath(cacheDir), passFile{Version: Version, Build: b, Pass: pass})
}
