package trunk

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/socket"
)

const (
	// maxMessage is well above the largest frame with the longest list of channels.
	maxMessage = 128 << 20
	// A trunk is given up after silentPings intervals without a byte.
	silentPings = 6
	// maxStalledPings is for how many more it is kept while its own handler holds the reading up.
	maxStalledPings = 60
)

var (
	errSilent = errors.New("the other node has gone silent")
	errStale  = errors.New("what has come is stale, since one of the two nodes has stood still")
)

// A Host runs the trunks of one node, in both directions.
type Host struct {
	sockets *socket.Server
	log     *slog.Logger
	// Sent and Received count the bytes of all its trunks.
	Sent, Received atomic.Uint64
}

// NewHost returns a host without trunks.
func NewHost(log *slog.Logger) (*Host, error) {
	// The output has no limit here, since both ends limit what each channel adds to it.
	sockets, err := socket.NewServer(socket.Config{DisableNetpoll: true, MaxInput: maxMessage, MaxOutput: math.MaxInt, Logger: log})
	return &Host{sockets: sockets, log: log}, err
}

// Close ends every trunk, and waits until its handler has been told.
func (h *Host) Close() { h.sockets.Close() }

// A Handler takes the messages of one trunk.
type Handler interface {
	// Receive is called for one message at a time, whose body is valid until it
	// returns. An error ends the trunk.
	Receive(b *socket.Batch, m Message) error
	// Closed is called once, after the last Receive.
	Closed(err error)
}

// A Conn is one trunk. Its methods are safe from any goroutine, and none waits for the peer.
type Conn struct {
	host    *Host
	nc      net.Conn
	sock    *socket.Conn
	handler Handler

	// mu is held while a message is queued, and guards header, which Encode puts before it.
	mu     sync.Mutex
	header []byte

	// lastDecoded is when the bytes came that Decode has last seen.
	lastDecoded time.Time
	// receiving says that the handler is at work on a message. stalledPings counts the ticks
	// since the last read that have found it so.
	receiving    atomic.Bool
	stalledPings atomic.Int32

	// These belong to the caller of Tick.
	lastRead time.Time
	silence  int
}

// Adopt starts a trunk on nc, which it owns from then on. newHandler must not send.
func (h *Host) Adopt(nc net.Conn, newHandler func(*Conn) Handler) (*Conn, error) {
	c := &Conn{host: h, nc: nc}
	err := h.sockets.Adopt(nc, func(sock *socket.Conn) ([]socket.Protocol, socket.Processor) {
		c.sock, c.handler, c.lastDecoded = sock, newHandler(c), sock.LastRead()
		return []socket.Protocol{(*codec)(c)}, (*codec)(c)
	})
	return c, err
}

// Send queues a message, which leaves at once if b is nil. On a closed trunk it does nothing.
func (c *Conn) Send(b *socket.Batch, kind Kind, channel uint32, body []byte) {
	c.send(b, kind, channel, nil, body)
}

// SendJSON is Send for one of this package's JSON bodies.
func (c *Conn) SendJSON(b *socket.Batch, kind Kind, channel uint32, body any) {
	encoded, _ := json.Marshal(body) // these types always encode
	c.Send(b, kind, channel, encoded)
}

// send queues a message whose body has two parts.
func (c *Conn) send(b *socket.Batch, kind Kind, channel uint32, prefix, rest []byte) {
	size := headerSize + len(prefix) + len(rest)
	c.host.Sent.Add(uint64(size))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.header = append(appendHeader(c.header[:0], kind, channel, size-headerSize), prefix...)
	_ = c.sock.Send(b, rest) // the handler learns of a closed trunk
}

// Backlog returns the bytes that wait to be written.
func (c *Conn) Backlog() int {
	_, out := c.sock.Backlog()
	return out
}

// Tick must be called at each PingInterval, and reports whether anything has come since
// the last call. It ends a trunk that stays silent. Counting ticks and not time keeps a
// node that has stood still from blaming the other. Nor is a trunk silent while this
// node does not read it, because its handler waits for a lock.
func (c *Conn) Tick() (heard bool) {
	if at := c.sock.LastRead(); at.After(c.lastRead) {
		c.lastRead, c.silence = at, 0
		return true
	}
	if c.receiving.Load() && c.stalledPings.Load() < maxStalledPings {
		c.stalledPings.Add(1)
		return false
	}
	c.silence++
	if c.silence >= silentPings {
		c.Close(errSilent)
	}
	return false
}

// Stalled reports whether the handler has kept the trunk from being read for a tick or more.
func (c *Conn) Stalled() bool { return c.stalledPings.Load() > 0 }

// Close ends the trunk at once. What it has not delivered is lost, as in any failure.
func (c *Conn) Close(reason error) {
	c.sock.Close(reason, nil)
	_ = c.nc.Close()
}

// codec is a Conn as the socket's Protocol and Processor.
type codec Conn

// Decode refuses input that follows a silence. A node that wakes from a freeze would
// otherwise pass on calls that are much older than their Timeout says.
func (c *codec) Decode(in []byte) ([]byte, int, error) {
	if arrived := c.sock.LastRead(); arrived.After(c.lastDecoded) {
		excused := c.stalledPings.Swap(0)
		if arrived.Sub(c.lastDecoded) > time.Duration(silentPings+1+excused)*PingInterval {
			return nil, 0, errStale
		}
		c.lastDecoded = arrived
	}
	if len(in) < 4 {
		return nil, 0, nil
	}
	size := 4 + int64(binary.BigEndian.Uint32(in))
	switch {
	case size < headerSize || size > maxMessage:
		return nil, 0, errMalformed
	case size > int64(len(in)):
		return nil, 0, nil
	}
	return in[:size], int(size), nil
}

func (c *codec) Encode(dst, rest []byte) ([]byte, error) {
	return append(append(dst, c.header...), rest...), nil
}

func (c *codec) Process(b *socket.Batch, msg []byte) {
	c.host.Received.Add(uint64(len(msg)))
	m := Message{Kind: Kind(msg[4]), Channel: binary.BigEndian.Uint32(msg[5:]), Body: msg[headerSize:]}
	c.receiving.Store(true)
	err := c.handler.Receive(b, m)
	c.receiving.Store(false)
	if err != nil {
		(*Conn)(c).Close(err)
	}
}

func (c *codec) Closed(err error) {
	_ = c.nc.Close()
	c.handler.Closed(err)
}
