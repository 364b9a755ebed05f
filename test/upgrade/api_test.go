//go:build linux

package upgrade

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

func TestTheReleasedGoAPIRemains(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		program := generateAPIProgram(loadAPI(t, release.dir))
		// These show that the generator has reached each package and each kind of name.
		mustContain(t, program, ".Invoke[Out,]", ".ErrMailboxFull ==", ".NewCluster", ".LengthPrefix{", ".Instances[0].Window", `".Stats.Outcomes.Calls", "calls"`)
		t.Logf("the program has %d lines", strings.Count(program, "\n"))
		rig.Must(t, runAPIProgram(t, tree.dir, program))
	})
}

// A list of files is built with the dependencies of the module that "go" runs in, so
// these are the release's examples and their tests on the tree's packages.
func TestTheReleasedExamplesStillPassTheirTests(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release, tree version) {
		mains, _ := filepath.Glob(filepath.Join(release.dir, "examples", "*", "main.go"))
		if len(mains) == 0 {
			t.Fatal("the release has no examples")
		}
		for _, main := range mains {
			t.Run(filepath.Base(filepath.Dir(main)), func(t *testing.T) {
				files, _ := filepath.Glob(filepath.Join(filepath.Dir(main), "*.go"))
				// An example that traces needs a module which has OpenTelemetry, as its user's does.
				module := tree.dir
				source, err := os.ReadFile(main)
				rig.Must(t, err)
				if strings.Contains(string(source), "go.opentelemetry.io/") {
					module = filepath.Join(tree.dir, "client/otelsoe")
				}
				mustRun(t, module, "go", append([]string{"test", "-count=1", "-vet=off"}, files...)...)
			})
		}
	})
}

var compileError = regexp.MustCompile(`main\.go:(\d+):.*`)

// runAPIProgram builds and runs a program against the module in dir. Its error quotes
// each line that does not compile.
func runAPIProgram(t *testing.T, dir, program string) error {
	t.Helper()
	file := filepath.Join(t.TempDir(), "main.go")
	rig.Must(t, os.WriteFile(file, []byte(program), 0o600))
	cmd := exec.CommandContext(t.Context(), "go", "run", "-gcflags=-e", file)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	lines := strings.Split(program, "\n")
	return errors.New(compileError.ReplaceAllStringFunc(fmt.Sprintf("%v\n%s", err, out), func(message string) string {
		number, _ := strconv.Atoi(compileError.FindStringSubmatch(message)[1])
		return message + "\n\t" + lines[number-1]
	}))
}

// sampleAPI has one of each kind of thing that the check must pin. The internal package
// is the same text, so that Record can be an alias of an internal type.
const sampleAPI = `
type Record struct {
	Name  string ` + "`json:\"name\"`" + `
	Parts []part
	Inner
}
type part struct{ Size int }
type Inner struct{ Depth int }
func (Inner) Deep() bool { return true }
type Key struct{ ID int }
type Codec interface{ Encode() }
type Code string
const Full Code = "full"
var Default int64
func Dial(address string) error { return nil }
func Invoke[T any]() (v T) { return v }
`

func TestTheAPICheckFindsEachKindOfBreak(t *testing.T) {
	module := func(t *testing.T, api, internal string) string {
		dir := t.TempDir()
		rig.Must(t, os.Mkdir(filepath.Join(dir, "internal"), 0o700))
		for name, text := range map[string]string{
			"go.mod": "module example.com/api\ngo 1.26\n", "api.go": "package api\n" + api, "internal/internal.go": "package internal\n" + internal,
		} {
			rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		return dir
	}
	_, rest, _ := strings.Cut(sampleAPI, "type Key")
	released := module(t, "import \"example.com/api/internal\"\ntype Record = internal.Record\ntype Key"+rest, sampleAPI)
	program := generateAPIProgram(loadAPI(t, released))

	// In every later version Record is a type of its own, which by itself breaks nothing.
	for _, test := range []struct{ name, old, new, want string }{
		{"an added field", "ID int", "ID, More int", ""},
		{"a removed function", "func Dial", "func Connect", ".Dial"},
		{"an added variadic parameter", "address string", "address string, more ...int", ".Dial"},
		{"a narrower constraint", "T any", "T comparable", ".Invoke"},
		{"a variable's type", "Default int64", "Default int", ".Default"},
		{"a constant's value", `"full"`, `"filled"`, ".Full"},
		{"an underlying type", "Code string\nconst Full Code = \"full\"", "Code int\nconst Full Code = 1", "(*string)"},
		{"a method added to an interface", "Encode()", "Encode(); Decode()", ".Codec"},
		{"a struct that cannot be compared", "ID int", "ID int; more []int", "v == v"},
		{"a field of a type without a public name", "Size int", "Size uint", "Parts[0].Size"},
		{"a field that is no longer embedded", "\tInner\n", "\tInner Inner\n", "v.Depth"},
		{"a receiver that became a pointer", "(Inner) Deep", "(*Inner) Deep", ".Deep"},
		{"a JSON name", `json:"name"`, `json:"title"`, "Record.Name has the JSON tag"},
	} {
		t.Run(test.name, func(t *testing.T) {
			err := runAPIProgram(t, module(t, strings.Replace(sampleAPI, test.old, test.new, 1), ""), program)
			if test.want == "" {
				rig.Must(t, err)
			} else {
				mustContain(t, fmt.Sprint(err), test.want)
			}
		})
	}
}
