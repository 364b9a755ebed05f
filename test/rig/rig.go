//go:build linux

// Package rig runs clusters of real "soe server" processes, and breaks them.
// All traffic stays on loopback, or in network namespaces that have no way out.
//
// A test package calls [Main] from its TestMain. A test gets a [Cluster] from [Start]
// or [New], connects clients with [Cluster.AddApp] and [Cluster.Login], and then
// kills or freezes a [Node], resets a [Dialer]'s connections or drops packets.
//
// A failure ends the test, so methods are for the test's own goroutine unless
// they say otherwise.
package rig

import (
	"context"
	"time"
)

// Timeout bounds each wait. It is long because test machines are often busy.
const Timeout = time.Minute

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

// Context returns a context that ends after Timeout, or with the test.
func Context(t T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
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
	start := time.Now()
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > Timeout {
			t.Fatalf("after %v: %v", Timeout, err)
		}
		time.Sleep(min(5*time.Millisecond+time.Since(start)/20, 100*time.Millisecond))
	}
}
