package desc

import (
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/gptpipe/gptpipe/kernels"
)

// A parameter is one of a kernel's. Its kind is "*" for any pointer, or its C type.
type parameter struct{ name, kind string }

var signature = regexp.MustCompile(`(?m)^KERNEL void (\w+)\(([^)]*)\)`)

// signaturesOf returns the parameters of each kernel in a source. A driver would
// tell them only for a program that was not loaded from the cache.
func signaturesOf(source string) map[string][]parameter {
	all := make(map[string][]parameter)
	for _, match := range signature.FindAllStringSubmatch(source, -1) {
		for declaration := range strings.SplitSeq(match[2], ",") {
			words := strings.Fields(strings.ReplaceAll(declaration, "*", " "))
			p := parameter{name: words[len(words)-1], kind: words[0]}
			if strings.Contains(declaration, "*") {
				p.kind = "*"
			}
			all[match[1]] = append(all[match[1]], p)
		}
	}
	return all
}

// assemble joins kernel files into one source, with each header in place of its
// first #include. A driver can only include files that are on disk. Paths start
// at the root of package kernels.
func assemble(files ...string) (string, error) {
	var source strings.Builder
	seen := make(map[string]bool)
	var add func(name string) error
	add = func(name string) error {
		if seen[name] {
			return nil
		}
		seen[name] = true
		text, err := fs.ReadFile(kernels.Sources(), name)
		if err != nil {
			return err
		}
		fmt.Fprintf(&source, "#line 1 %q\n", name)
		for i, line := range strings.Split(string(text), "\n") {
			header, isInclude := strings.CutPrefix(strings.TrimSpace(line), "#include ")
			if !isInclude {
				source.WriteString(line + "\n")
				continue
			}
			if err := add(strings.Trim(header, `"`)); err != nil {
				return err
			}
			fmt.Fprintf(&source, "#line %d %q\n", i+2, name)
		}
		return nil
	}
	for _, name := range files {
		if err := add(name); err != nil {
			return "", err
		}
	}
	return source.String(), nil
}
