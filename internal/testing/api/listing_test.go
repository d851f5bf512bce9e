package api

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "add new names to docs/api.txt")

const (
	listingFile = root + "/docs/api.txt"
	header      = "# The exported API, one promise a line. Lines may be added, never changed or removed.\n"
)

func TestExportedAPIKeepsItsPromises(t *testing.T) {
	data, err := os.ReadFile(listingFile)
	if err != nil {
		t.Fatal(err)
	}
	promised := slices.Collect(strings.Lines(strings.TrimPrefix(string(data), header)))
	current := exportedAPI(t)
	for _, line := range promised {
		if !slices.Contains(current, line) {
			t.Errorf("incompatible change, since this no longer holds: %s", line)
		}
	}
	for _, line := range current {
		switch {
		case strings.Contains(line, "internal/"):
			t.Errorf("an internal type is exposed: %s", line)
		case slices.Contains(promised, line):
		case *update:
			promised = append(promised, line)
		default:
			t.Errorf("not yet promised; unexport it, or run go test ./internal/testing/api -update: %s", line)
		}
	}
	if *update {
		slices.Sort(promised)
		if err := os.WriteFile(listingFile, []byte(header+strings.Join(promised, "")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// exportedAPI returns a line for each thing that another module can rely on.
func exportedAPI(t *testing.T) []string {
	t.Helper()
	var public []string
	for _, p := range goList(t, "./...") {
		if p.Name != "main" && len(p.GoFiles) > 0 && !strings.Contains(p.ImportPath, "/internal/") {
			public = append(public, p.ImportPath)
		}
	}
	exports := map[string]string{}
	for _, p := range goList(t, append([]string{"-export"}, public...)...) {
		exports[p.ImportPath] = p.Export
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[path])
	})
	var lines []string
	for _, path := range public {
		p, err := compiled.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		l := lister{pkg: p}
		for _, name := range p.Scope().Names() {
			if object := p.Scope().Lookup(name); object.Exported() {
				l.object(object)
			}
		}
		lines = append(lines, l.lines...)
	}
	return lines
}

type lister struct {
	pkg   *types.Package
	lines []string
}

func (l *lister) add(format string, args ...any) {
	l.lines = append(l.lines, l.pkg.Name()+"."+fmt.Sprintf(format, args...)+"\n")
}

func (l *lister) object(object types.Object) {
	name, typ := object.Name(), object.Type()
	switch object := object.(type) {
	case *types.Const:
		l.add("%s const %s = %s", name, l.spell(typ), object.Val().ExactString())
	case *types.Var:
		l.add("%s var %s", name, l.spell(typ))
	case *types.TypeName:
		if object.IsAlias() {
			l.add("%s = %s", name, l.spell(types.Unalias(typ)))
		} else {
			l.namedType(name, typ)
		}
	default:
		l.add("%s %s", name, l.spell(typ))
	}
}

// namedType gives a struct a line for each field, since it may gain more, and one
// if it is comparable, since a new slice, map or func field would break callers
// that use == or a map key. An interface has one line, since a new method would
// break its implementations.
func (l *lister) namedType(name string, typ types.Type) {
	if fields, ok := typ.Underlying().(*types.Struct); ok {
		l.add("%s type struct", name)
		if types.Comparable(typ) {
			l.add("%s comparable", name)
		}
		for field := range fields.Fields() {
			if field.Exported() {
				l.add("%s.%s field %s", name, field.Name(), l.spell(field.Type()))
			}
		}
	} else {
		l.add("%s type %s", name, l.spell(typ.Underlying()))
	}
	onValue := types.NewMethodSet(typ)
	for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		if m := method.Obj(); m.Exported() {
			receiver := "pointer"
			if onValue.Lookup(l.pkg, m.Name()) != nil {
				receiver = "value"
			}
			l.add("%s.%s %s method %s", name, m.Name(), receiver, l.spell(m.Type()))
		}
	}
}

// spell leaves out the names of parameters, which are free to change.
func (l *lister) spell(typ types.Type) string {
	if signature, ok := typ.(*types.Signature); ok {
		typ = types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
	}
	return types.TypeString(typ, func(p *types.Package) string {
		if p == l.pkg {
			return ""
		}
		return strings.TrimPrefix(p.Path(), module)
	})
}

func unnamed(tuple *types.Tuple) *types.Tuple {
	var variables []*types.Var
	for v := range tuple.Variables() {
		variables = append(variables, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(variables...)
}
