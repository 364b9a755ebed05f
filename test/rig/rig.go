//go:build linux

// Package rig runs clusters of real "soe server" processes, and breaks them.
// All traffic stays on loopback, or in network namespaces that have no way out.
//
// A failure ends the test, so methods are for the test's own goroutine unless
// they say otherwise.
package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"
)

// Patience bounds each wait. It is long because test machines are often busy.
const Patience = time.Minute

// T is the part of testing.TB that a rig needs, so that a program can use one too.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	TempDir() string
}

// binary is set while Main runs.
var binary string

// Main builds soe, with the race detector if this program has it, and returns
// what run does. It must be called from within the module.
func Main(run func() int) int {
	dir, err := os.MkdirTemp("", "soe-rig-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "soe")
	build := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", Race()), "-o", binary, "github.com/soe-router/soe/cmd/soe")
	if out, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building soe: %v\n%s", err, out)
		return 1
	}
	return run()
}

// Race reports whether this program, and so each node, has the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Context returns a context that ends after Patience, or with the test.
func Context(t T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Must ends the test if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually waits until check returns nil, and ends the test with its last error if it does not.
func Eventually(t T, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(min(5*time.Millisecond+time.Since(start)/20, 100*time.Millisecond)) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > Patience {
			t.Fatalf("after %v: %v", Patience, err)
		}
	}
}
