// Package layout holds the project to its design: its top-level folders and
// libraries, the directions of its imports, and the links in its manual.
package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/soe-router/soe/"

// project is read directly, not through "go list", so that files for every
// system count, and so that a change to one voids the cached test result.
var project = os.DirFS("../..")

// A goPackage is the source of one package, without its tests.
type goPackage struct {
	files []*ast.File
	// imports leaves out the standard library, and the module's own prefix.
	imports []string
}

// projectFiles returns the paths of the project's own files.
func projectFiles(t *testing.T) []string {
	t.Helper()
	var files []string
	err := fs.WalkDir(project, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case !entry.IsDir():
			files = append(files, name)
		case slices.Contains([]string{".git", ".tools", ".venv", "node_modules", "testdata"}, entry.Name()):
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(project, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// loadPackages returns the main module's packages by their folders.
func loadPackages(t *testing.T) map[string]*goPackage {
	t.Helper()
	packages := map[string]*goPackage{}
	for _, name := range projectFiles(t) {
		dir := path.Dir(name)
		if path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") || dir == "test/bench" || dir == "test/grpc" {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, readFile(t, name), parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		if packages[dir] == nil {
			packages[dir] = &goPackage{}
		}
		packages[dir].add(file)
	}
	return packages
}

func (p *goPackage) add(file *ast.File) {
	p.files = append(p.files, file)
	for _, spec := range file.Imports {
		full, _ := strconv.Unquote(spec.Path.Value)
		host, _, _ := strings.Cut(full, "/")
		short := strings.TrimPrefix(full, module)
		if strings.Contains(host, ".") && !slices.Contains(p.imports, short) {
			p.imports = append(p.imports, short)
		}
	}
}

// dependencies returns all that a package imports, directly or through the
// module's other packages.
func dependencies(packages map[string]*goPackage, name string) []string {
	found := []string{name}
	for i := 0; i < len(found); i++ {
		if pkg := packages[found[i]]; pkg != nil {
			for _, next := range pkg.imports {
				if !slices.Contains(found, next) {
					found = append(found, next)
				}
			}
		}
	}
	return found[1:]
}
