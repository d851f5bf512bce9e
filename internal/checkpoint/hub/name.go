package hub

import (
	"cmp"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
)

// modelName is a parsed "org/name[/file.gguf][@revision]".
type modelName struct {
	repo     string
	gguf     string // a file in the repository, or "" for the whole checkpoint
	revision string
}

// The oldest repositories, such as "gpt2", have no owner.
var repoPattern = regexp.MustCompile(`^(\w([\w.-]*\w)?/)?\w([\w.-]{0,94}\w)?$`)

func parseName(name string) (modelName, error) {
	path, revision, pinned := strings.Cut(name, "@")
	if !pinned {
		revision = "main"
	}
	model := modelName{repo: path, revision: revision}
	if parts := strings.SplitN(path, "/", 3); len(parts) == 3 && isGGUF(parts[2]) {
		model.repo, model.gguf = parts[0]+"/"+parts[1], parts[2]
	}
	// "--" stands for "/" in the cache's folder names.
	validRepo := repoPattern.MatchString(model.repo) &&
		!strings.Contains(model.repo, "--") && !strings.Contains(model.repo, "..")
	if !validRepo || !staysInside(revision) {
		return modelName{}, fmt.Errorf("%q is %w: give an existing path, org/name, "+
			"org/name@revision or org/name/file.gguf", name, ErrName)
	}
	return model, nil
}

// firstFile is a file that the repository must have, unless it holds an adapter.
// Asking for it resolves the revision to a commit.
func (m modelName) firstFile() string { return cmp.Or(m.gguf, configFile) }

func isGGUF(name string) bool {
	return strings.HasSuffix(strings.ToLower(name), ".gguf") && staysInside(name)
}

// staysInside reports whether a slash-separated name lies below any folder that
// it is joined to, on every system.
func staysInside(name string) bool {
	return fs.ValidPath(name) && name != "." && filepath.IsLocal(name) &&
		!strings.ContainsAny(name, `\:`) && !strings.ContainsFunc(name, unicode.IsControl)
}

// Lengths of git's and git-lfs's object names, in hexadecimal digits.
const (
	sha1Digits   = 40
	sha256Digits = 64
)

func isHex(s string, digits int) bool {
	return len(s) == digits && strings.Trim(s, "0123456789abcdef") == ""
}

func isCommit(s string) bool { return isHex(s, sha1Digits) }
