// Package liveness tells a node's quiet connections from its dead ones, at a cost
// that follows the traffic and not the number of connections.
//
// Each connection has a [Tracker], and the node has one [Monitor] for all of them. The
// monitor looks at an idle connection only when its time for silence would be up. A frame
// of a call makes it look at every sweep, until the connection is idle again. That is how
// an idle client may be silent for minutes, and yet only for seconds once it owes an answer.
//
// A [Plan] and a [Crowd] decide how often a client must send heartbeats. Both are plain
// values, so a leader can send them to the node that holds the connection.
//
// The package has no sockets, and only [Monitor.Run] reads the clock.
package liveness
