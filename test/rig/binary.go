//go:build linux

package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/soe-router/soe/test/testrun"
)

const module = "github.com/soe-router/soe"

// binaryDir is the folder that programs are built in. It is set while Main runs.
var binaryDir string

// Main calls run, which is usually testing.M.Run, and returns its result. Afterwards
// it removes what Build has built.
func Main(run func() int) int {
	dir, err := os.MkdirTemp("", "soe-rig-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir)
	binaryDir = dir
	return run()
}

// Binary returns the path of soe as built from this tree.
func Binary(t T) string {
	t.Helper()
	return Build(t, "cmd/soe")
}

// builds has, for the folder of each program, a function that builds it once.
var builds sync.Map

// Build returns the path of the program in a folder of this module, with the race detector
// if this program has it. The first call builds it, and must be made from within the module.
func Build(t T, folder string) string {
	t.Helper()
	once, _ := builds.LoadOrStore(folder, sync.OnceValues(func() (string, error) { return build(module + "/" + folder) }))
	path, err := once.(func() (string, error))()
	Must(t, err)
	return path
}

func build(mainPackage string) (string, error) {
	if binaryDir == "" {
		return "", errors.New("rig: the program must run under rig.Main")
	}
	if err := trackSources(mainPackage); err != nil {
		return "", fmt.Errorf("listing the sources of %s: %w", mainPackage, err)
	}
	path := filepath.Join(binaryDir, filepath.Base(mainPackage))
	cmd := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", testrun.Race()), "-o", path, mainPackage)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", mainPackage, err, out)
	}
	return path, nil
}

// sourcesTemplate makes "go list" print the files of this module that a package is built from.
const sourcesTemplate = `{{if and .Module .Module.Main}}{{.Module.GoMod}}
{{.Dir}}
{{range .EmbedFiles}}{{$.Dir}}/{{.}}
{{end}}{{end}}`

// trackSources makes a change to a program's code invalidate cached test results.
//
// "go test" does not see what a child process reads. It does record the files that
// the test itself opens once testing.M.Run has begun, and for a folder it records the
// size and time of every entry. So it is enough to open each source folder.
func trackSources(mainPackage string) error {
	list := exec.Command("go", "list", "-deps", "-f", sourcesTemplate, mainPackage)
	list.Stderr = os.Stderr
	out, err := list.Output()
	if err != nil {
		return err
	}
	for _, path := range strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' }) {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		file.Close()
	}
	return nil
}
