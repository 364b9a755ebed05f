package client

import "github.com/soe-router/soe/internal/session"

// A State is the condition of a client's connection.
type State string

// The states of a client.
const (
	// Connected means logged in at a leader.
	Connected State = "connected"
	// Reconnecting means that calls wait while the client looks for a leader.
	Reconnecting State = "reconnecting"
	// Refused means banned or revoked: calls fail at once while the client retries slowly.
	Refused State = "refused"
	// Closed is the last state. An endpoint also closes by itself, with [ErrReplaced], or
	// with [ErrKeyExpired] if it has no Config.RenewKey.
	Closed State = "closed"
)

// Status describes a client's connection and session. While it has no
// connection, the fields after Err describe the last one.
type Status struct {
	State State
	// Err is why the client is Reconnecting or Refused, or has closed by itself.
	Err error

	// Address is what the client dialed: the leader, a node that relays, or a proxy.
	Address string
	// Leader is the leader's name, and Term its Raft term.
	Leader string
	Term   uint64
	// Via names the node that relays the connection, if one does.
	Via string

	// Session changes when a session ends and the client logs in anew.
	Session uint64
	// Instance is the client's number within its app, or 0 if it is no instance.
	Instance int
}

// Status returns the state of the connection.
func (c *Client) Status() Status { return statusOf(c.session().Status()) }

func statusOf(s session.Status) Status {
	return Status{
		State: State(s.State), Err: s.Err, Address: s.Address, Leader: s.Leader, Term: s.Term, Via: s.Via,
		Session: s.Session, Instance: s.Instance,
	}
}
