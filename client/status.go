package client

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
	// Closed is the last state.
	Closed State = "closed"
)

// Status describes a client's connection and session. While it has no
// connection, the fields after Err describe the last one.
type Status struct {
	State State
	// Err is why the client is Reconnecting or Refused.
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
	// Instance is the client's number within its app, or 0 if it provides nothing.
	Instance int
}

// Status returns the state of the connection.
func (c *Client) Status() Status {
	c.lock()
	defer c.unlock()
	return c.status
}

// setState is called under the lock. A client whose Dial has not succeeded
// tells no one, as no one has it.
func (c *Client) setState(state State, err error) {
	c.changed.fire()
	if c.status.State == Closed {
		return
	}
	repeated := state == c.status.State && state != Connected
	c.status.State, c.status.Err = state, err
	if status := c.status; c.cfg.OnState != nil && status.Session != 0 && !repeated {
		c.notify(func() { c.cfg.OnState(status) })
	}
}

// maxNotices bounds the events that wait for a slow hook.
const maxNotices = 1 << 16

// notify queues a call to one of the user's hooks, which may block or use the
// client. It is called under the lock.
func (c *Client) notify(hook func()) {
	c.notices = append(c.notices, hook)
	if len(c.notices) == 1 {
		go c.runNotices(hook)
	}
}

// runNotices ends when the queue is empty. The running hook stays in the queue
// to show that there is a goroutine.
func (c *Client) runNotices(hook func()) {
	for hook != nil {
		hook()
		c.lock()
		c.notices[0], hook = nil, nil
		if c.notices = c.notices[1:]; len(c.notices) > 0 {
			hook = c.notices[0]
		}
		c.unlock()
	}
}
