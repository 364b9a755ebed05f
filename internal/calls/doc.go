// Package calls is what a client remembers of its calls, and every decision
// that it makes in a failover. The numbered failover rules that the comments
// cite are those under "Failover" in docs/protocol.md.
//
// A [Session] tracks logins, and never goes back to an older leader (rule 1).
// Its [Caller] holds the outgoing calls, and resends the unanswered ones on each
// new connection (rule 2). Its [Provider] holds the incoming calls. It runs none
// twice (rule 3), and forgets them all when the session ends (rule 7). It also
// drives the client's table of streams, each of which is opened by a call.
//
// The package has no sockets, goroutines, locks or clock. Frames go in through
// [Session.Receive] and come out of [Session.Output], and time is passed in as a
// duration since any fixed moment. Package client drives it with a network, and
// the router's simulation drives it from a seed.
package calls
