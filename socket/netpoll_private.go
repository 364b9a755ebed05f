//go:build linux || darwin

// This file holds every use of netpoll's unexported parts. The compiler cannot
// check them, so they run only if the program is linked with testedNetpoll.
// docs/internals/socket.md says why netpoll's public API is not enough.
//
// Before changing testedNetpoll, check each of these assumptions in netpoll's
// source, and then run this package's tests with and without -race.
//
// On Linux and macOS (poll_default*.go and fd_operator.go):
//
//  1. openPoll has the signature declared below, and returns a Poll that nothing
//     else uses or runs. A missing openPoll fails the link, but one with another
//     signature does not.
//  2. Poll.Wait calls OnRead and Outputs on its own goroutine, one at a time, and
//     returns after Poll.Close.
//  3. Events are level-triggered, so a socket with input left is reported again.
//  4. If an FDOperator has OnRead and no Inputs, netpoll reads nothing itself. If
//     it has no OnWrite and its Outputs returns no bytes, netpoll writes nothing.
//  5. At a hang-up, netpoll detaches the operator and calls OnHup on another
//     goroutine. It never closes the descriptor, and a second detach is harmless.
//  6. FDOperator.Free waits for an OnRead or Outputs that is running.
//
// On Linux only (poll_default_linux.go):
//
//  7. The Poll points to a struct. Its field fd is the epoll descriptor. Wait
//     passes each set of events to its field Handler, which returns true once
//     the Poll is closed.
//  8. Handler accepts a slice of events that is not Wait's own, of up to
//     maxEvents. It uses the index of an event in its own array of buffers
//     ("barriers"), which must be at least that long.
//  9. Wait reuses freed operators only after Handler has returned.
// 10. Poll.Trigger wakes any epoll_wait on that descriptor, with an event that
//     Handler consumes.

package socket

import (
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
	"time"
	_ "unsafe" // for go:linkname

	"github.com/cloudwego/netpoll"
)

const (
	netpollModule = "github.com/cloudwego/netpoll"
	ownModule     = "github.com/soe-router/soe"

	// testedNetpoll is the version for which the assumptions above were checked.
	testedNetpoll = "v0.7.2"
	// unknownVersion stands for a version that the build does not record.
	unknownVersion = "unknown"

	// maxEvents is the most events that one round takes (assumption 8).
	maxEvents = 128
)

// linkedNetpoll returns the version of netpoll in the given build, which may be
// nil. A fork or a local copy is described by its path, so that it never equals
// testedNetpoll.
func linkedNetpoll(build *debug.BuildInfo) string {
	if build == nil {
		return unknownVersion
	}
	for _, dep := range build.Deps {
		switch {
		case dep.Path != netpollModule:
		case dep.Replace == nil:
			return dep.Version
		case dep.Replace.Path == netpollModule:
			return dep.Replace.Version
		default:
			return "replaced by " + dep.Replace.Path
		}
	}
	// A test binary may list no dependencies. This module's own tests must still
	// run on the pollers, and one of them checks the version that go.mod selects.
	if isTestBinary(build) && build.Main.Path == ownModule {
		return testedNetpoll
	}
	return unknownVersion
}

func isTestBinary(build *debug.BuildInfo) bool {
	return build != nil && strings.HasSuffix(build.Path, ".test")
}

// openPoll is netpoll's own constructor. netpoll exports Poll and FDOperator but
// no way to make a Poll, and its shared ones can be neither sized for one
// server nor stopped.
//
//go:linkname openPoll github.com/cloudwego/netpoll.openPoll
func openPoll() (netpoll.Poll, error)

// wrapHandler replaces the Handler of p's Poll with one that calls p.endRound
// after each set of events. It reports whether the Poll has the fields for
// that. Event stands for netpoll's unexported type of an epoll event.
//
// The wrapper also does the waiting between rounds. netpoll's own loop polls
// once more and then yields before it sleeps. With a single caller, that yield
// would wake a second thread for every message.
func wrapHandler[Event any](p *poller, epollWait func(fd int, events []Event, msec int) (int, error), yield func()) bool {
	poll := reflect.ValueOf(p.poll).Elem()
	handlerField, fdField := poll.FieldByName("Handler"), poll.FieldByName("fd")
	if !handlerField.CanSet() || !fdField.CanInt() {
		return false
	}
	handler, ok := handlerField.Addr().Interface().(*func([]Event) bool)
	if !ok {
		return false
	}

	handleEvents, epollFD := *handler, int(fdField.Int())
	ready := make([]Event, maxEvents)
	wait := func(msec int) (int, error) { return epollWait(epollFD, ready, msec) }
	spin := spinner{yield: yield, now: time.Now}
	// With one processor, nothing else would run unless the poller yields.
	mustYield := runtime.GOMAXPROCS(0) == 1
	*handler = func(events []Event) bool {
		for {
			closed := handleEvents(events)
			if closed {
				return true
			}
			// Returning lets netpoll reuse a released socket's operator (assumption 9).
			released := p.endRound()
			if released || mustYield {
				return false
			}
			n, err := spin.await(len(events) == 1, wait)
			if err != nil {
				return false // netpoll's loop retries, or reports the error
			}
			events = ready[:n]
		}
	}
	return true
}
