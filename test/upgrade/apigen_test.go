//go:build linux

package upgrade

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

// notAPI matches the import paths of the packages that users do not import.
var notAPI = regexp.MustCompile(`/(internal|test|deploy)(/|$)`)

// loadAPI returns the types of the packages that users can import from the module in dir.
func loadAPI(t *testing.T, dir string) []*types.Package {
	t.Helper()
	var paths []string
	for _, path := range strings.Fields(mustRun(t, dir, "go", "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")) {
		if !notAPI.MatchString(path) {
			paths = append(paths, path)
		}
	}
	exportFiles := map[string]string{}
	list := append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)
	for line := range strings.Lines(mustRun(t, dir, "go", list...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exportFiles[path] = file
	}
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exportFiles[path]) })
	var packages []*types.Package
	for _, path := range paths {
		pkg, err := loader.Import(path)
		rig.Must(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

// An apiProgram is the source of a program that uses every exported name, field and
// method of some packages. It compiles only against packages that keep all of them with
// their types, and then exits with 0 only if the fields also keep their JSON names.
//
// The program names types only as a user can. So an alias of an internal type may become
// a type of its own, and a field whose type has no public name is checked by its parts.
type apiProgram struct {
	// aliases gives an internal type's public name, if it has one.
	aliases map[*types.TypeName]*types.TypeName
	// imports gives the name under which the program imports each package.
	imports map[*types.Package]string
	// static has the statements that need only compile, and dynamic those that run.
	static, dynamic strings.Builder
	// visiting has the types that are being taken apart, since a type can contain itself.
	visiting []types.Type
}

// generateAPIProgram returns the source of the apiProgram for the packages.
func generateAPIProgram(packages []*types.Package) string {
	p := &apiProgram{aliases: map[*types.TypeName]*types.TypeName{}, imports: map[*types.Package]string{}}
	var objects []types.Object
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				objects = append(objects, object)
			}
		}
	}
	for _, object := range objects {
		if name, ok := object.(*types.TypeName); ok && name.IsAlias() {
			if target, ok := types.Unalias(name.Type()).(*types.Named); ok {
				p.aliases[target.Obj()] = name
			}
		}
	}
	for _, object := range objects {
		p.useObject(object)
	}

	var imports strings.Builder
	for pkg, name := range p.imports {
		fmt.Fprintf(&imports, "import %s %q\n", name, pkg.Path())
	}
	return fmt.Sprintf(programTemplate, &imports, &p.static, &p.dynamic)
}

const programTemplate = `package main

import ("fmt"; "os"; "reflect"; "strings")
%s
%s
func main() {
%s}

func zero[T any]() (v T) { return v }

func value[T any](v T) T { return v }

// checkTag follows a path of field names from T, through any pointers, slices and maps.
func checkTag[T any](path, want string) {
	field := reflect.StructField{Type: reflect.TypeFor[T]()}
	for _, name := range strings.Split(path, ".")[1:] {
		for field.Type.Kind() != reflect.Struct {
			field.Type = field.Type.Elem()
		}
		field, _ = field.Type.FieldByName(name)
	}
	if got := field.Tag.Get("json"); got != want {
		fmt.Printf("%%v%%s has the JSON tag %%q, want %%q\n", reflect.TypeFor[T](), path, got, want)
		os.Exit(1)
	}
}
`

// A use is an expression through which the program reaches a part of the API.
type use struct {
	// function starts the function that holds the statement, and declares its variables.
	function   string
	expression string
	// root and path lead to the same place by field names, for checkTag.
	root, path string
}

func (u use) with(format string, args ...any) use {
	u.expression = fmt.Sprintf(format, args...)
	return u
}

// emit adds a statement on a line of its own, so that a compiler's error names one use.
func (p *apiProgram) emit(u use, format string, args ...any) {
	fmt.Fprintf(&p.static, "%s { %s }\n", u.function, fmt.Sprintf(format, args...))
}

// useObject uses one exported name of a package.
func (p *apiProgram) useObject(object types.Object) {
	name := p.qualify(object)
	u := use{function: "func _()", expression: name}
	switch object := object.(type) {
	case *types.Const:
		// Two false keys do not compile, so this pins the value.
		p.emit(u, "_ = map[bool]int{false: 0, %s == %s: 1}", name, object.Val().ExactString())
		if basic, ok := object.Type().(*types.Basic); !ok || basic.Info()&types.IsUntyped == 0 {
			p.useValue(u, object.Type())
		}
	case *types.Var:
		p.useValue(u, object.Type())
	case *types.Func:
		parameters, arguments := p.typeParameters(object.Signature().TypeParams())
		p.useValue(use{function: "func _" + parameters + "()", expression: name + arguments}, object.Type())
	case *types.TypeName:
		var parameters, arguments string
		if named, ok := object.Type().(*types.Named); ok {
			parameters, arguments = p.typeParameters(named.TypeParams())
		}
		u = use{function: fmt.Sprintf("func _%s(v %s%s)", parameters, name, arguments), expression: "v"}
		if parameters == "" {
			u.root = name
		}
		p.useDefinition(u, name+arguments, object.Type())
		p.useParts(u, object.Type())
	}
}

// useDefinition makes the uses of a type that need its name.
func (p *apiProgram) useDefinition(u use, name string, t types.Type) {
	p.emit(u, "")
	if types.Comparable(t) {
		p.emit(u, "_ = v == v")
	}
	if fields, ok := t.Underlying().(*types.Struct); ok {
		// A literal cannot set a field that has moved into an embedded struct.
		for field := range fields.Fields() {
			if field.Exported() {
				p.emit(u, "_ = %s{%s: v.%[2]s}", name, field.Name())
			}
		}
	} else if underlying, ok := p.spell(t.Underlying()); ok {
		// This needs identical underlying types, so an interface cannot gain a method.
		p.emit(u, "_ = (*%s)(&v)", underlying)
	}
}

// useValue pins the type of an expression, or its parts if a user cannot name the type.
func (p *apiProgram) useValue(u use, t types.Type) {
	if name, ok := p.spell(t); ok {
		p.emit(u, "x := %s; var _ *%s = &x", u.expression, name)
		return
	}
	p.emit(u, "_ = %s", u.expression)
	p.useParts(u, t)
}

// useParts uses the methods of an expression, and its fields, elements or results.
func (p *apiProgram) useParts(u use, t types.Type) {
	t = types.Unalias(t)
	if slices.Contains(p.visiting, t) {
		return
	}
	p.visiting = append(p.visiting, t)
	defer func() { p.visiting = p.visiting[:len(p.visiting)-1] }()

	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if name := method.Obj().Name(); method.Obj().Exported() {
			receiver := u.with("new(%s).%s", u.expression, name)
			if types.NewMethodSet(t).Lookup(nil, name) != nil {
				// The result of a call has no address, so this needs a value receiver.
				receiver = u.with("value(%s).%s", u.expression, name)
			}
			receiver.root = ""
			p.useValue(receiver, method.Type())
		}
	}
	switch t := t.Underlying().(type) {
	case *types.Basic:
		p.emit(u, "_ = (*%s)(new(%s))", t, u.expression)
	case *types.Pointer:
		p.useValue(u.with("(*%s)", u.expression), t.Elem())
	case *types.Slice:
		p.useValue(u.with("%s[0]", u.expression), t.Elem())
	case *types.Array:
		p.useValue(u.with("%s[0]", u.expression), t.Elem())
	case *types.Map:
		if key, ok := p.spell(t.Key()); ok {
			p.useValue(u.with("%s[zero[%s]()]", u.expression, key), t.Elem())
		}
	case *types.Struct:
		p.useFields(u, t)
	}
}

// useFields uses each exported field, also by the short name that embedding gives it.
func (p *apiProgram) useFields(u use, t *types.Struct) {
	for i := range t.NumFields() {
		field := t.Field(i)
		if inner, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
			for promoted := range inner.Fields() {
				if found, _, _ := types.LookupFieldOrMethod(t, false, nil, promoted.Name()); promoted.Exported() && found == promoted {
					p.emit(u, "_ = %s.%s", u.expression, promoted.Name())
				}
			}
		}
		if !field.Exported() {
			continue
		}
		selected := u.with("%s.%s", u.expression, field.Name())
		selected.path += "." + field.Name()
		p.useValue(selected, field.Type())
		if tag := reflect.StructTag(t.Tag(i)).Get("json"); tag != "" && u.root != "" {
			fmt.Fprintf(&p.dynamic, "checkTag[%s](%q, %q)\n", u.root, selected.path, tag)
		}
	}
}

// typeParameters returns a list such as "[T any]", and the matching "[T]".
func (p *apiProgram) typeParameters(list *types.TypeParamList) (parameters, arguments string) {
	if list.Len() == 0 {
		return "", ""
	}
	for parameter := range list.TypeParams() {
		constraint, _ := p.spell(parameter.Constraint())
		parameters += parameter.Obj().Name() + " " + constraint + ","
		arguments += parameter.Obj().Name() + ","
	}
	return "[" + parameters + "]", "[" + arguments + "]"
}

// qualifiedName matches a type's name as spell first writes it.
var qualifiedName = regexp.MustCompile(`<([^<>]+)>\.(\w+)`)

// spell returns a type as a user's code writes it. It reports false if that is not
// possible, because some type in it is unexported, or internal and without an alias.
func (p *apiProgram) spell(t types.Type) (string, bool) {
	if declared, ok := t.(*types.Signature); ok {
		// The type of a function value has no type parameters and needs no names.
		t = types.NewSignatureType(nil, nil, nil, unnamed(declared.Params()), unnamed(declared.Results()), declared.Variadic())
	}
	packages := map[string]*types.Package{}
	text := types.TypeString(t, func(pkg *types.Package) string {
		packages[pkg.Path()] = pkg
		return "<" + pkg.Path() + ">"
	})
	public := map[string]types.Object{}
	for _, m := range qualifiedName.FindAllStringSubmatch(text, -1) {
		name, _ := packages[m[1]].Scope().Lookup(m[2]).(*types.TypeName)
		if alias := p.aliases[name]; alias != nil {
			name = alias
		}
		if name == nil || !name.Exported() || notAPI.MatchString(name.Pkg().Path()) {
			return "", false
		}
		public[m[0]] = name
	}
	return qualifiedName.ReplaceAllStringFunc(text, func(match string) string { return p.qualify(public[match]) }), true
}

// unnamed returns a list of parameters or results without their names.
func unnamed(list *types.Tuple) *types.Tuple {
	var variables []*types.Var
	for v := range list.Variables() {
		variables = append(variables, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(variables...)
}

// qualify returns an object's name with its package, and makes the program import that.
func (p *apiProgram) qualify(object types.Object) string {
	pkg := object.Pkg()
	if p.imports[pkg] == "" {
		p.imports[pkg] = fmt.Sprint(pkg.Name(), len(p.imports))
	}
	return p.imports[pkg] + "." + object.Name()
}
