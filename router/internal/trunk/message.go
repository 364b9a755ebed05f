// Package trunk carries the connections of many clients between two nodes: the edge,
// which holds their sockets, and the leader. Each connection is a numbered channel.
// docs/internals/trunks.md describes the whole design.
//
// A [Conn] is one trunk, as either end sees it. A [Server] is the leader's end, which
// makes each [Channel] look like a socket. The other end is in package edge.
//
// Nodes of different releases share trunks during a rolling upgrade. So the JSON bodies
// may gain fields, and both ends ignore a kind of message that they do not know.
package trunk

import (
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/liveness"
	"github.com/soe-router/soe/socket"
)

// A Message is the unit of a trunk. Integers are big-endian, and Length counts what follows it.
// Channel is 0 in a message that is not about one channel.
//
//	Length(4) Kind(1) Channel(4) Body
type Message struct {
	Kind    Kind
	Channel uint32
	Body    []byte
}

const headerSize = 9

// A Kind says what a message is, and what its body holds.
type Kind uint8

// The kinds that both ends send.
const (
	// KindFrame has one frame from or to a client.
	KindFrame Kind = 1
	// KindClose ends a channel. From the leader it has the client's last frame, if any,
	// and the edge answers it. From the edge it has a CloseReason.
	KindClose Kind = 2
)

// The kinds that an edge sends.
const (
	// KindOpen starts a channel for a new connection, and has an Opening.
	KindOpen Kind = 3
	// KindReattach starts a channel for a client that logged in over an earlier trunk,
	// and has its ticket. The answer is KindReattached or KindClose.
	KindReattach Kind = 4
	// KindCredit has a count of bytes(4) that have left the edge for the client.
	KindCredit Kind = 5
	// KindHeard is sent at each PingInterval. It has the edge's Load, as Backlogged(1) and
	// Active(4), and then the channels(4 each) that have sent a heartbeat since the last one.
	KindHeard Kind = 6
)

// The kinds that a leader sends.
const (
	// KindState has a State. It greets the edge, and is repeated at each PingInterval.
	KindState Kind = 7
	// KindLoggedIn has a Login, and precedes the answer to the client's LOGIN.
	KindLoggedIn Kind = 8
	// KindReattached is empty, and says that the session is attached to the channel.
	KindReattached Kind = 9
	// KindTicket replaces the client's ticket.
	KindTicket Kind = 10
	// KindFanOut has one frame for many clients: their number(4), their channels(4 each)
	// and then the frame.
	KindFanOut Kind = 11
	// KindStarting is empty, and says that the leader is still building its term. It is
	// repeated at each PingInterval until the first KindState.
	KindStarting Kind = 12
)

const (
	// PingInterval is the longest that either end stays silent.
	PingInterval = 500 * time.Millisecond
	// CreditStep is the least that an edge returns in one KindCredit. So a client that
	// gets little costs no such message.
	CreditStep = 32 << 10
)

// An Opening describes a new connection.
type Opening struct {
	// Address is the client's own.
	Address string `json:"address"`
	// Nonce is set if the client has had its hello already, from this same leader.
	Nonce []byte `json:"nonce,omitempty"`
}

// A State is what an edge must know of the leader to speak for it.
type State struct {
	// LeaderChange is ready for the clients of this trunk.
	wire.LeaderChange
	// Crowd decides, with each client's plan, how far that is asked to ease off.
	Crowd liveness.Crowd `json:"crowd"`
	// SteppedDown says that the leader has lost its quorum or is handing over. It goes
	// on routing, but takes no new channel (failover rule 9).
	SteppedDown bool `json:"stepped_down,omitempty"`
}

// A Login is what an edge must know of a client that has logged in.
type Login struct {
	App uint16 `json:"app"`
	// Endpoint is NAME@APP if the client has put an endpoint online.
	Endpoint string `json:"endpoint,omitempty"`
	// MaxLength bounds its frames, and Bytes the payloads of its unanswered calls.
	MaxLength int `json:"max_length"`
	Bytes     int `json:"bytes"`
	// Notices says that it has wire.FeatureTrunks.
	Notices    bool          `json:"notices,omitempty"`
	Heartbeats liveness.Plan `json:"heartbeats"`
	// Ticket lets the edge attach the session again. It means nothing to the edge. A
	// client without one loses its connection with its trunk.
	Ticket []byte `json:"ticket,omitempty"`
}

// errMalformed ends a trunk whose other end has broken the format.
var errMalformed = errors.New("malformed trunk message")

// StartingMessage returns a whole KindStarting, for a stream that is not yet a Conn.
func StartingMessage() []byte { return appendHeader(nil, KindStarting, 0, 0) }

func appendHeader(dst []byte, kind Kind, channel uint32, bodySize int) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(headerSize-4+bodySize))
	return binary.BigEndian.AppendUint32(append(dst, byte(kind)), channel)
}

// A Load is what an edge says of its whole node.
type Load struct {
	// Backlogged says that clients wait long to get in there, as for their TLS handshakes.
	Backlogged bool
	// Active is the node's liveness.Monitor.Active.
	Active int
}

// HeardBody returns the body of a KindHeard.
func HeardBody(load Load, heard Channels) []byte {
	body := make([]byte, 1, 5+len(heard))
	if load.Backlogged {
		body[0] = 1
	}
	return append(binary.BigEndian.AppendUint32(body, uint32(load.Active)), heard...)
}

// Heard undoes HeardBody.
func (m Message) Heard() (Load, Channels, error) {
	if len(m.Body) < 5 {
		return Load{}, nil, errMalformed
	}
	return Load{Backlogged: m.Body[0]&1 != 0, Active: int(binary.BigEndian.Uint32(m.Body[1:]))}, m.Body[5:], nil
}

// FanOut returns the channels and the frame of a KindFanOut.
func (m Message) FanOut() (channels Channels, f wire.Frame, err error) {
	if len(m.Body) < 4 {
		return nil, nil, errMalformed
	}
	end := 4 + 4*int64(binary.BigEndian.Uint32(m.Body))
	if end > int64(len(m.Body)) {
		return nil, nil, errMalformed
	}
	f, err = Message{Body: m.Body[end:]}.Frame()
	return m.Body[4:end], f, err
}

// Frame returns a body that must be one whole frame.
func (m Message) Frame() (wire.Frame, error) {
	f, _ := wire.Split(m.Body, len(m.Body))
	if f == nil || len(f) != len(m.Body) {
		return nil, errMalformed
	}
	return f, nil
}

// Channels is an encoded list of channels.
type Channels []byte

// Add returns the list with one more channel.
func (c Channels) Add(channel uint32) Channels { return binary.BigEndian.AppendUint32(c, channel) }

// All yields each channel.
func (c Channels) All(yield func(uint32) bool) {
	for ; len(c) >= 4; c = c[4:] {
		if !yield(binary.BigEndian.Uint32(c)) {
			return
		}
	}
}

// A CloseReason says why a client's connection has ended: a GOAWAY code, the code of a
// failed login, or one of those below.
type CloseReason string

func (r CloseReason) Error() string { return string(r) }

// The reasons for the end of a connection that no node chose to close.
const (
	ReasonClosed CloseReason = "closed"
	ReasonBroken CloseReason = "broken"
	// ReasonTrunkLost ends only the channel. Its edge may still hold the connection.
	ReasonTrunkLost CloseReason = "trunk_lost"
)

// ReasonFor names the error that ended a socket or a channel.
func ReasonFor(err error) CloseReason {
	if reason, ok := errors.AsType[CloseReason](err); ok {
		return reason
	}
	switch {
	case errors.Is(err, socket.ErrSlow):
		return wire.CodeSlow
	case errors.Is(err, wire.ErrMalformed), errors.Is(err, socket.ErrTooLarge):
		return wire.CodeProtocol
	case errors.Is(err, io.EOF):
		return ReasonClosed
	}
	return ReasonBroken
}
