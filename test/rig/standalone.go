//go:build linux

package rig

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"
)

// A standalone is the T of a program that is not a test. It is safe for concurrent use.
type standalone struct {
	mu       sync.Mutex // guards all the fields
	log      io.Writer
	failed   bool
	cleanups []func()
}

// RunStandalone runs f and then its clean-ups as a test would, and reports whether they passed.
func RunStandalone(log io.Writer, f func(T)) bool {
	t := &standalone{log: log}
	// Each function gets a goroutine of its own, because Fatalf ends the goroutine.
	var running sync.WaitGroup
	running.Go(func() { f(t) })
	running.Wait()
	for _, cleanup := range slices.Backward(t.cleanups) {
		running.Go(cleanup)
		running.Wait()
	}
	return !t.Failed()
}

func (t *standalone) Helper() {}

func (t *standalone) Failed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failed
}

func (t *standalone) Cleanup(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, f)
}

func (t *standalone) Logf(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintln(t.log, time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (t *standalone) Errorf(format string, args ...any) {
	t.Logf("FAILED: "+format, args...)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failed = true
}

func (t *standalone) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}

func (t *standalone) TempDir() string {
	dir, err := os.MkdirTemp("", "soe-rig-")
	Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
