// Package router serves the clients of one node. On the leader it logs them in,
// answers their control requests and routes their calls. Any other node holds
// their connections, and carries their frames to the leader over a few trunks.
//
// Make a [Router] with [New], hand it each connection with [Router.Serve], read
// [Router.Stats], and end it with [Router.Close]. Listening, TLS and Raft belong
// to the caller, which provides a [Cluster]. Most programs want package server,
// which puts all of that together. docs/protocol.md is the contract with clients.
//
// # The path of a call
//
// Serve (serve.go) gives a connection to the current term, or else to the node's
// edge (see below). The connection logs in (login.go), which attaches it to a session
// (sessions.go). From then on, conn.Process (conn.go) passes each frame of a call
// to internal/scheduler, on the socket's own thread. The scheduler picks an
// instance and appends the frame to that connection's output. The answer comes
// back the same way. No step waits for Raft, a disk or another client.
//
// A post takes the same path into the scheduler, and is then committed to a
// mailbox and delivered from there (mail.go, internal/delivery).
//
// # A failover
//
// All that only a leader knows belongs to a term (term.go). When the cluster's
// view changes, failover.go starts a term on the new leader, and ends the old one
// by telling its clients to move. The new term has no calls, and every replicated
// session starts out detached. Clients resume their sessions and resend their
// calls, and the scheduler asks the providers which of those they already hold. A
// session that does not come back within its grace is ended (timeouts.go).
//
// A term follows the replicated state on a goroutine of its own (follow.go), and
// catches up with it before it answers a commit or a linearizable read.
//
// # Connections on other nodes
//
// A node's edge (edge.go, internal/edge) keeps its sockets when the leader changes.
// At the leader, each of them is a conn on a channel of a trunk (trunks.go). The edge
// attaches their sessions to the next leader with tickets (ticket.go), and resends
// their calls. docs/internals/trunks.md has the design. While the leader may be of the
// first release, a follower copies its clients' bytes instead (relay.go).
//
// # A crowd
//
// Three parts keep thousands of clients from overwhelming a leader: pacing.go tells
// them how far to spread out, admission.go bounds the logins under way, and
// overload.go puts timeouts off while the node itself is behind.
//
// # Control and admin requests
//
// control.go answers the requests that every client needs, and passes the others
// to internal/admin. A new admin request goes there, in its table of handlers.
// The ban list, alerts, events and dispatchers' reports each have a package of
// their own beside it.
package router
