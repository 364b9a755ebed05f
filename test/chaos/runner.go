//go:build linux

package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/soe-router/soe/test/rig"
)

// A runner implements rig.T, as a testing.T does in a test.
type runner struct {
	failed   bool
	cleanups []func()
}

// runScenario runs f and then its clean-ups, and reports whether they passed.
func runScenario(f func(rig.T)) bool {
	t := &runner{}
	// Each function gets a goroutine of its own, because Fatalf ends the goroutine.
	run := func(f func()) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			f()
		}()
		<-done
	}
	run(func() { f(t) })
	for _, cleanup := range slices.Backward(t.cleanups) {
		run(cleanup)
	}
	return !t.failed
}

func (t *runner) Helper()          {}
func (t *runner) Failed() bool     { return t.failed }
func (t *runner) Cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

func (t *runner) Logf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (t *runner) Errorf(format string, args ...any) {
	t.failed = true
	t.Logf("FAILED: "+format, args...)
}

func (t *runner) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}

func (t *runner) TempDir() string {
	dir, err := os.MkdirTemp("", "soe-chaos-")
	rig.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
