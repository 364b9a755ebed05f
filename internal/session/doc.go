// Package session runs one client's session with a cluster. Packages client and
// client/admin are its two public faces: they hold the types that users see, and
// leave the work to a [Session].
//
// The work is in four layers:
//
//	transport        opens one connection, up to the leader's hello
//	discovery        dials the known addresses until one has a leader
//	internal/calls   decides what is sent, resent and remembered, without sockets or a clock
//	session          joins them, and adds the lock, the timer and the goroutines
//
// # The path of a call
//
// [Session.Invoke] (call.go) resolves the names to ids (routes.go) and adds the
// call to the call tables. Releasing the lock (lock.go) writes it (write.go). At
// the provider, the reader (conn.go) passes the frame to the call tables, and a
// worker (workers.go) runs the handler. The answer returns the same way, and
// releasing the lock wakes the caller.
//
// A stream is opened by such a call (stream_open.go). Its reads and writes (stream.go)
// then wait under the same lock, and its segments share the connection with the calls.
//
// A call to an endpoint carries its name, and uses the ids of its app (destination.go).
// An endpoint's own session also renews its key (key.go).
//
// # A failover
//
// The connection breaks, or goes quiet (heartbeat.go), and is dropped (conn.go).
// The run loop (reconnect.go) searches for a leader and logs in (login.go) with
// the session's token. The call tables then resend the calls that have no
// answer. Control requests (control.go) are not resent: they fail with
// outcome_unknown, and whoever made them decides.
//
// If another node holds the connection, that node does the resuming and resending. The
// session only gets a notice of the new leader (conn.go).
//
// # Concurrency
//
// One mutex guards a session. Exported methods take it, and unexported ones
// expect it to be held unless they take it themselves or say otherwise. A method
// that takes a context may release it to wait, so the state can change across it.
//
// An idle session has one goroutine, which reads, and one timer. Writers,
// workers, searches and callbacks get goroutines only while they have work.
// Times are durations since the session's start, as in package calls.
package session
