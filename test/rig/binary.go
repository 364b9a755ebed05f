//go:build linux

package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

const mainPackage = "github.com/soe-router/soe/cmd/soe"

// binaryDir is the folder that soe is built in. It is set while Main runs.
var binaryDir string

// Main calls run, which is usually testing.M.Run, and returns its result. Afterwards
// it removes what Binary has built.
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

// Binary returns the path of soe as built from this tree, with the race detector if
// this program has it. The first call builds it, and must be made from within the module.
func Binary(t T) string {
	t.Helper()
	path, err := buildOnce()
	Must(t, err)
	return path
}

var buildOnce = sync.OnceValues(func() (string, error) {
	if binaryDir == "" {
		return "", errors.New("rig: the program must run under rig.Main")
	}
	if err := trackSources(); err != nil {
		return "", fmt.Errorf("listing the sources of soe: %w", err)
	}
	path := filepath.Join(binaryDir, "soe")
	build := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", Race()), "-o", path, mainPackage)
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building soe: %w\n%s", err, out)
	}
	return path, nil
})

// sourcesTemplate makes "go list" print the files of this module that a package is built from.
const sourcesTemplate = `{{if and .Module .Module.Main}}{{.Module.GoMod}}
{{.Dir}}
{{range .EmbedFiles}}{{$.Dir}}/{{.}}
{{end}}{{end}}`

// trackSources makes a change to soe's code invalidate cached test results.
//
// "go test" does not see what a child process reads. It does record the files that
// the test itself opens once testing.M.Run has begun, and for a folder it records the
// size and time of every entry. So it is enough to open each source folder.
func trackSources() error {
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

// Race reports whether this program, and so each node, has the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
