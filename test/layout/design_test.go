package layout

import (
	"go/ast"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
)

func TestTheTopLevelHasTheFoldersOfTheDesign(t *testing.T) {
	for _, name := range []string{"cluster", "fsm", "router", "client", "console", "test/e2e", "deploy/k8s", "go.mod", "Makefile"} {
		if _, err := fs.Stat(project, name); err != nil {
			t.Error(err)
		}
	}
}

func TestTheFourLibrariesDoTheirJobs(t *testing.T) {
	packages := loadPackages(t)
	linked := dependencies(packages, "cmd/soe")
	for _, want := range []struct{ library, user, use string }{
		{"github.com/hashicorp/raft", "cluster", "raft.NewRaft"},
		{"github.com/hashicorp/raft-boltdb/v2", "cluster/internal/logstore", "raftboltdb.New"},
		{"github.com/hashicorp/memberlist", "cluster/internal/gossip", "memberlist.Create"},
		{"github.com/cloudwego/netpoll", "socket", "netpoll.Poll"},
	} {
		if !slices.Contains(linked, want.user) {
			t.Errorf("the command does not use %s", want.user)
			continue
		}
		pkg := packages[want.user]
		uses := slices.ContainsFunc(pkg.files, func(file *ast.File) bool { return slices.Contains(qualifiedNames(file), want.use) })
		if !slices.Contains(pkg.imports, want.library) || !uses {
			t.Errorf("%s does not use %s of %s", want.user, want.use, want.library)
		}
	}
}

// An internal type in the public API would be frozen with it, and users could not name it.
func TestThePublicAPIShowsNoInternalType(t *testing.T) {
	for name, pkg := range loadPackages(t) {
		if strings.Contains(name, "internal/") || matches("test/...", name) {
			continue
		}
		for _, file := range pkg.files {
			for _, used := range publicTypes(file) {
				qualifier, _, _ := strings.Cut(used, ".")
				internal := func(p string) bool { return strings.Contains(p, "internal/") && path.Base(p) == qualifier }
				if slices.ContainsFunc(pkg.imports, internal) {
					t.Errorf("the API of %s shows %s", name, used)
				}
			}
		}
	}
}

// publicTypes returns the types of other packages that the file's exported
// types, functions and methods show. It strips the file of all that is unexported.
func publicTypes(file *ast.File) (types []string) {
	ast.FileExports(file)
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Recv == nil || hasExportedName(node.Recv.List[0].Type) {
				types = append(types, qualifiedNames(node.Type)...)
			}
			return false
		case *ast.TypeSpec:
			types = append(types, qualifiedNames(node.Type)...)
		}
		return true
	})
	return types
}

func hasExportedName(receiver ast.Expr) bool {
	for node := range ast.Preorder(receiver) {
		if name, ok := node.(*ast.Ident); ok {
			return name.IsExported()
		}
	}
	return false
}

// qualifiedNames returns each "x.Y" in the node.
func qualifiedNames(root ast.Node) (names []string) {
	for node := range ast.Preorder(root) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if qualifier, ok := selector.X.(*ast.Ident); ok {
				names = append(names, qualifier.Name+"."+selector.Sel.Name)
			}
		}
	}
	return names
}
