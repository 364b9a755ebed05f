package socket

import (
	"reflect"
	"runtime"

	"github.com/cloudwego/netpoll"
)

// hookRounds has p.endRound called after each set of events, and reports
// whether it could arrange that.
func hookRounds(p *poller) bool { return wrapHandler(p, netpoll.EpollWait) }

// wrapHandler wraps the poll's Handler, an exported field of a type that is
// not exported. Event is netpoll's name for an epoll event, likewise.
//
// The wrapper also does the waiting between rounds. netpoll's own loop polls
// once more and then yields before it sleeps, and the yield wakes a second
// thread for every message of a lone caller.
func wrapHandler[Event any](p *poller, wait func(int, []Event, int) (int, error)) bool {
	poll := reflect.ValueOf(p.poll).Elem()
	field, fd := poll.FieldByName("Handler"), poll.FieldByName("fd")
	if !field.CanSet() || !fd.CanInt() {
		return false
	}
	handler, ok := field.Addr().Interface().(*func([]Event) bool)
	if !ok {
		return false
	}

	handle, epoll := *handler, int(fd.Int())
	ready := make([]Event, 128)
	// With one processor, nothing else would run unless the poller yields.
	stay := runtime.GOMAXPROCS(0) > 1
	*handler = func(events []Event) (closed bool) {
		for !handle(events) {
			// netpoll recycles a released socket's operator when this returns.
			if p.endRound() || !stay {
				return false
			}
			n, err := wait(epoll, ready, -1)
			if err != nil {
				return false
			}
			events = ready[:n]
		}
		return true
	}
	return true
}
