package desc

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gptpipe/gptpipe/kernels"
)

// constants are the macros that a program is built with: integers, bools or float32.
type constants map[string]any

// options returns the compiler's options, in an order that the cache can rely on.
func (c constants) options() string {
	options := []string{"-cl-std=CL1.2", "-w"} // PoCL would print its count of warnings
	for _, name := range slices.Sorted(maps.Keys(c)) {
		value := fmt.Sprint(c[name])
		if f, ok := c[name].(float32); ok {
			value = strconv.FormatFloat(float64(f), 'e', -1, 32) + "f"
		}
		options = append(options, "-D"+name+"="+value)
	}
	return strings.Join(options, " ")
}

// assemble joins kernel files into one source, with each header in place of its
// first #include. A driver can only include files that are on disk.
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
