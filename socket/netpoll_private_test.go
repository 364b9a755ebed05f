//go:build linux || darwin

package socket

import (
	"debug/buildinfo"
	"os/exec"
	"path/filepath"
	"testing"
)

// A test binary does not record its dependencies, so this test builds a real
// program. It fails if go.mod selects another netpoll, or replaces it.
func TestProgramsOfThisModuleLinkTheTestedNetpoll(t *testing.T) {
	program := filepath.Join(t.TempDir(), "example")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", program, ownModule+"/examples/socket").CombinedOutput()
	if err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	build, err := buildinfo.ReadFile(program)
	if err != nil {
		t.Fatal(err)
	}
	if linked := linkedNetpoll(build); linked != testedNetpoll {
		t.Fatalf("netpoll is %s, and %s was tested: check the assumptions in netpoll_private.go, and then change testedNetpoll", linked, testedNetpoll)
	}
}

// TestedNetpoll lets the external tests describe a build that has it.
const TestedNetpoll = testedNetpoll
