// Package scheduler decides where calls go. It does the queues, credit, load
// balancing and order by key, and it settles the calls that are in doubt after
// a failover. The numbered failover rules that the comments cite are those
// under "Failover" in docs/protocol.md.
//
// It has no sockets, goroutines or clock. Frames come in as arguments, and a
// [Batch] supplies the time and takes the frames to send. So the simulation
// drives the same code as the router does.
//
// # The path of a call
//
//  1. [Session.Handle] takes the REQUEST, which is checked against the caller's
//     permissions and limits, and becomes a call of the target app (request.go).
//  2. A call with a key waits for the caller's earlier calls with that key (order.go).
//  3. The call is dispatched to an instance with room in its window (place.go),
//     or waits in a fair queue until one has room (queue.go).
//  4. The instance's answer goes back to the caller, and the room that this
//     frees is filled from the queues (answer.go).
//
// Labels, standbys, a split and zones narrow the instances among which a call is placed
// (steer.go, profile.go, slowstart.go). One that fails far more than its peers is set aside (health.go).
//
// A call that names an endpoint is placed among that endpoint's sessions (endpoint.go).
// A broadcast has a leg for each session (broadcast.go). An endpoint's key narrows what
// it may call, and its share of its app's limits (scope.go).
//
// A call that ends is counted and described to the call log (record.go), and so is one
// that is never admitted (refusal.go).
//
// A post takes another way: it goes to a [Committer] (post.go), and later comes
// back as a call through a [MailboxConsumer].
//
// A stream is opened by a call (stream_open.go). Its segments then pass between its two
// sessions, and the scheduler keeps none of them (stream.go, stream_recovery.go).
//
// # After a failover
//
// A new leader's scheduler knows the replicated apps and sessions, but no call.
// Callers resend their unanswered calls with RETRY. Such a call is in doubt
// until the instances have said whether they hold it (probe.go). What happens
// to the calls of a provider that disconnects or leaves is in instance.go. One
// that leaves cleanly first has its callers confirm its answers (departure.go).
//
// # Locks
//
// The state of a call belongs to the app that it is for, under that app's lock.
// Calls to different apps therefore share only the lock of the session that
// sends them. Locks are taken in the order Scheduler.mu, Session.mu, app.mu,
// Scheduler.leafMu, and never those of two apps at once. The table of streams has a
// lock of its own, which is taken last and never under an app's. Unless it says
// otherwise, a method of app that works on calls or instances needs app.mu held.
package scheduler
