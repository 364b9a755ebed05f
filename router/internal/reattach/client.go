// Package reattach makes an edge's decisions in a failover. An edge is a node that holds
// a client's connection and passes its frames to the leader over a trunk. When the trunk
// changes, the connection stays, so the edge does what the client would do at a resume.
// The numbered edge rules that the comments cite are those in docs/internals/trunks.md.
//
// A [Client] sees every frame of one connection after its login. The package has no
// sockets, goroutines or clock, so the simulation runs the same code as the edge does.
package reattach

import (
	"errors"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A Link is the two directions of one client's frames. Both methods that send copy the frame.
type Link interface {
	ToClient(f wire.Frame)
	// ToLeader and Leader are called only while the session is attached.
	ToLeader(f wire.Frame)
	// Leader returns the latest that the leader has said of itself.
	Leader() *wire.LeaderChange
}

// Config describes a client that has logged in.
type Config struct {
	// Bytes is its credit for the payloads of unanswered calls.
	Bytes int
	// Notices says that it has wire.FeatureTrunks.
	Notices bool
	// Epoch is the one in the answer to its login.
	Epoch uint32
	// Budget bounds the copies of requests that all clients keep together.
	Budget *Budget
}

// A Client is what an edge remembers of one connection. It is not safe for concurrent use.
//
// An error from any method means that the edge cannot stand in for the client. It must
// close the connection, and the client then resumes by itself.
type Client struct {
	budget *Budget
	bytes  int
	// work is nil while the client has nothing in flight.
	work *work

	challengedAt time.Duration
	epoch        uint32 // the last that the client has been told
	// probes counts the PROBEs that the client has yet to answer, which it does in order.
	// The first ownProbes of them are challenges, or came over an earlier trunk.
	probes, ownProbes int32

	state        state
	notices      bool
	streams      bool // whether it has ever had a stream
	largeAnswers bool // whether it has ever sent an answer of more than largeAnswer bytes
	searching    bool // whether it has been told that there is no leader
}

// A state is how far a client is through a change of trunk.
type state uint8

const (
	live       state = iota // frames pass both ways
	detached                // no leader has the session attached to this connection
	reattached              // one has, and the client does not know yet
	challenged              // the client has yet to show that it still uses the connection
)

// challengeTimeout is how long a client that sends heartbeats may leave a challenge unanswered.
const challengeTimeout = 10 * time.Second

// largeAnswer is the size from which answers can push each other out of a provider's memory
// during a failover. A provider keeps its older ones only if it knows that there has been one.
const largeAnswer = 1 << 10

var (
	errNoCopy      = errors.New("this node had no room to keep the client's requests")
	errNoNotices   = errors.New("the client cannot be told of a new leader")
	errUnanswered  = errors.New("the client leaves requests or probes unanswered")
	challengeFrame = wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe, Kind: wire.KindRequest}, nil)
)

// NewClient returns a client whose session is attached.
func NewClient(cfg Config) Client {
	return Client{budget: cfg.Budget, bytes: cfg.Bytes, notices: cfg.Notices, epoch: cfg.Epoch}
}

// Detach says that the trunk is gone. No frame from it may be passed to FromLeader
// afterwards. The answers that the client owes to that leader will be dropped (edge rule 4).
func (c *Client) Detach() error {
	c.state, c.ownProbes = detached, c.probes
	if (c.streams || c.largeAnswers) && !c.notices {
		return errNoNotices
	}
	if c.work == nil {
		return nil
	}
	return c.work.detach()
}

// Attach says that a leader has accepted the client's ticket. A client that has nothing
// to resend or replay is challenged only with its next frame, so a crowd costs no writes.
func (c *Client) Attach(now time.Duration, link Link) error {
	c.state = reattached
	if c.searching && !c.notices {
		return errNoNotices // nothing else would end its search
	}
	if c.searching || c.streams || c.work != nil && c.work.requests.Len() > 0 {
		c.challengeIfDue(now, link)
	}
	return nil
}

// NoteSearching says that the client has been sent GOAWAY no_leader.
func (c *Client) NoteSearching() { c.searching = true }

// challengeIfDue tells the client of the leader, and asks for a sign of life, unless that has
// been done since the session was attached. It comes before any frame of that leader's.
func (c *Client) challengeIfDue(now time.Duration, link Link) {
	if c.state != reattached {
		return
	}
	if c.notices {
		link.ToClient(wire.AppendControl(nil, wire.KindNotice, wire.OpLeader, 0, link.Leader()))
	}
	link.ToClient(challengeFrame)
	c.probes++
	c.state, c.ownProbes, c.challengedAt, c.searching = challenged, c.probes, now, false
}

// Heartbeat returns the epoch with which to answer a heartbeat. That is a new leader's
// only once the client has been told of its term.
func (c *Client) Heartbeat(now time.Duration, link Link) (epoch uint32, err error) {
	c.challengeIfDue(now, link)
	if c.state == challenged && now-c.challengedAt > challengeTimeout {
		return 0, errUnanswered
	}
	if c.state != detached {
		c.epoch = max(c.epoch, link.Leader().Epoch)
	}
	return c.epoch, nil
}

// FromClient takes any frame but a heartbeat, and may change it in place. A call whose
// envelope is malformed gives an error that wraps wire.ErrMalformed.
func (c *Client) FromClient(now time.Duration, f wire.Frame, link Link) error {
	c.challengeIfDue(now, link)
	defer c.releaseIfIdle()
	switch h := f.Header(); {
	case h.Kind == wire.KindNotice:
		if h.Service == wire.OpUnsent && c.state != detached {
			link.ToLeader(f) // it is only counted, so it needs no challenge and no copy
		}
		return nil
	case h.IsControl() && h.Kind == wire.KindRequest:
		return c.takeRequest(controlKey(h), f, never, link)
	case h.Service == wire.OpProbe-1:
		c.takeProbeAnswer(now, f, link)
		return nil
	case h.IsControl():
		return nil // the router asks nothing but PROBE
	case h.Kind == wire.KindStream:
		return c.takeSegment(f, link)
	default:
		return c.takeCallFrame(now, h, f, link)
	}
}

// takeProbeAnswer passes on an answer for the present leader. The answer to the latest
// challenge shows that the client had not left when the session was attached, so what it
// has sent may go on (edge rule 3).
func (c *Client) takeProbeAnswer(now time.Duration, f wire.Frame, link Link) {
	c.probes = max(c.probes-1, 0)
	if c.ownProbes == 0 {
		if c.state == live {
			link.ToLeader(f)
		}
		return
	}
	c.ownProbes--
	if c.ownProbes == 0 && c.state == challenged {
		c.state = live
		c.resend(now, link)
	}
}

// takeSegment needs no challenge, since a stale segment repeats nothing. It drops one
// that has nowhere to go, which the client replays after the notice (edge rule 5).
func (c *Client) takeSegment(f wire.Frame, link Link) error {
	c.streams = true
	switch {
	case c.state != detached:
		link.ToLeader(f)
	case !c.notices:
		return errNoNotices
	}
	return nil
}

// takeCallFrame takes a request, a cancellation or an answer.
func (c *Client) takeCallFrame(now time.Duration, h wire.Header, f wire.Frame, link Link) error {
	e, err := f.Envelope()
	if err != nil {
		return err
	}
	switch h.Kind {
	case wire.KindRequest, wire.KindOpen:
		c.streams = c.streams || h.Kind == wire.KindOpen
		return c.takeRequest(slotKey(e.Slot), f, now+time.Duration(e.Timeout)*time.Millisecond, link)
	case wire.KindCancel:
		return c.takeCancel(now, slotKey(e.Slot), f, link)
	}
	c.largeAnswers = c.largeAnswers || len(e.Payload) > largeAnswer
	wanted := c.work != nil && c.work.settle(wire.CallID{Caller: e.Caller, Slot: e.Slot, MessageID: h.MessageID})
	if wanted && c.state != detached {
		link.ToLeader(f)
	}
	return nil
}

// FromLeader passes a frame to the client.
func (c *Client) FromLeader(now time.Duration, f wire.Frame, link Link) error {
	c.challengeIfDue(now, link)
	link.ToClient(f)
	defer c.releaseIfIdle()
	switch h := f.Header(); {
	case h.Kind == wire.KindNotice || h.Kind == wire.KindCancel:
	case h.Kind == wire.KindStream:
		c.streams = true
	case h.Service == wire.OpProbe && h.Kind == wire.KindRequest:
		c.probes++
	case h.IsControl():
		c.answered(controlKey(h), h.MessageID)
	case h.Kind == wire.KindRequest || h.Kind == wire.KindOpen:
		c.streams = c.streams || h.Kind == wire.KindOpen
		stamp := f.Stamp()
		return c.needWork().expect(wire.CallID{Caller: stamp.Caller, Slot: stamp.Slot, MessageID: h.MessageID})
	default:
		c.answered(slotKey(f.Stamp().Slot), h.MessageID)
	}
	return nil
}

// OwesAnswer reports whether the client has yet to answer a request or a PROBE.
func (c *Client) OwesAnswer() bool { return c.probes > 0 || c.work != nil && len(c.work.owed) > 0 }

// HasWork reports whether the client has unanswered calls in either direction.
func (c *Client) HasWork() bool { return c.OwesAnswer() || c.work != nil && c.work.calls > 0 }

// HadStreams reports whether the connection has ever had a stream, and so may have one open.
func (c *Client) HadStreams() bool { return c.streams }

// Close gives the client's copies back to the budget.
func (c *Client) Close() {
	if w := c.work; w != nil {
		for r := range w.requests.All {
			c.forget(r)
		}
		c.work = nil
	}
}
