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

// A trial is to this program what a testing.T is to a test.
type trial struct {
	failed   bool
	cleanups []func()
}

// try runs f and its clean-ups, and reports whether they passed.
func try(f func(rig.T)) bool {
	t := &trial{}
	// Each has a goroutine of its own, for Fatalf to end.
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

func (t *trial) Helper()          {}
func (t *trial) Failed() bool     { return t.failed }
func (t *trial) Cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

func (t *trial) Logf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (t *trial) Errorf(format string, args ...any) {
	t.failed = true
	t.Logf("FAILED: "+format, args...)
}

func (t *trial) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}

func (t *trial) TempDir() string {
	dir, err := os.MkdirTemp("", "soe-chaos-")
	rig.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
