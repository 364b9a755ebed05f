package guard

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/pires/go-proxyproto"
	"golang.org/x/time/rate"
)

const (
	// firstByteTimeout is short so that a client without TLS, which waits for
	// the node to speak first, is soon told why it does not.
	firstByteTimeout = 5 * time.Second
	entryTimeout     = 10 * time.Second
)

// A Door lets the connections of one port in.
type Door struct {
	Guard *Guard
	// TrustedProxies may state a client's address in a PROXY header. They must,
	// unless the port is for HTTP, where clients speak first and so can be told apart.
	TrustedProxies []netip.Prefix
	TLS            *tls.Config
	// Handshakes has room for as many TLS handshakes as may compute at once.
	Handshakes chan struct{}
	// Refusal words the reason for a client that speaks the port's protocol
	// without TLS.
	Refusal func(err error) []byte
	Logger  *slog.Logger

	http      bool
	newcomers sync.Mutex
	warnings  rate.Sometimes
}

// A Visitor is a connection that was let in.
type Visitor struct {
	// Conn is the accepted *net.TCPConn itself where nothing need wrap it.
	Conn    net.Conn
	Address string
	// Leave must be called once the connection is closed.
	Leave func()
}

// ErrWantsTLS is the reason given to a client that does not start a handshake.
var ErrWantsTLS = errors.New("this port speaks only TLS")

// Serve passes each connection that gets in to admit, until ln is closed.
func (d *Door) Serve(ln net.Listener, admit func(Visitor)) {
	d.warnings.Interval = 10 * time.Second
	var entering sync.WaitGroup
	defer entering.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for {
		nc, err := ln.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			d.warn("cannot accept a connection", ln.Addr().String(), err)
			time.Sleep(100 * time.Millisecond) // usually a shortage of file descriptors, which passes
			continue
		}
		c := &conn{Conn: nc, remote: nc.RemoteAddr(), leave: func() {}}
		proxied := d.trusts(c.remote)
		address := c.remote.String()
		if proxied {
			address = "" // it counts toward the total until its header has come
		}
		if err := d.count(c, address); err != nil {
			d.refuse(c, err, d.TLS == nil)
		} else if !proxied && d.TLS == nil {
			admit(d.visitor(c))
		} else {
			entering.Go(func() { d.enter(ctx, c, proxied, admit) })
		}
	}
}

func (d *Door) trusts(remote net.Addr) bool {
	tcp, ok := remote.(*net.TCPAddr)
	return ok && slices.ContainsFunc(d.TrustedProxies, func(p netip.Prefix) bool {
		return p.Contains(tcp.AddrPort().Addr().Unmap().WithZone(""))
	})
}

func (d *Door) count(c *conn, address string) error {
	c.leave()
	leave, err := d.Guard.Enter(address)
	if err == nil {
		c.leave = leave
	}
	return err
}

func (d *Door) visitor(c *conn) Visitor {
	v := Visitor{Conn: c, Address: c.remote.String(), Leave: c.leave}
	if !d.http && len(c.unread) == 0 {
		v.Conn = c.Conn
	}
	return v
}

// enter does the steps that wait for the client.
func (d *Door) enter(ctx context.Context, c *conn, proxied bool, admit func(Visitor)) {
	stay := context.AfterFunc(ctx, func() { _ = c.Conn.Close() })
	defer stay()
	if proxied {
		if err := d.readProxyHeader(c); err != nil {
			d.refuse(c, err, d.TLS == nil)
			return
		}
	}
	v := d.visitor(c)
	if d.TLS != nil {
		secure, err := d.handshake(c)
		if err != nil {
			d.refuse(c, err, errors.Is(err, ErrWantsTLS))
			return
		}
		v.Conn = secure
	}
	_ = c.SetDeadline(time.Time{})
	admit(v)
}

func (d *Door) readProxyHeader(c *conn) error {
	_ = c.SetDeadline(time.Now().Add(firstByteTimeout))
	in := bufio.NewReaderSize(c.Conn, 512)
	header, err := proxyproto.Read(in)
	if err != nil && (!d.http || !errors.Is(err, proxyproto.ErrNoProxyProtocol)) {
		return fmt.Errorf("this address is a trusted proxy, so it must send a PROXY header: %w", err)
	}
	c.unread, _ = in.Peek(in.Buffered())
	if header != nil && !header.Command.IsLocal() {
		if source, _, ok := header.TCPAddrs(); ok {
			c.remote = source
		}
	}
	return d.count(c, c.remote.String())
}

func (d *Door) handshake(c *conn) (*tls.Conn, error) {
	if len(c.unread) == 0 {
		_ = c.SetDeadline(time.Now().Add(firstByteTimeout))
		first := make([]byte, 1)
		if _, err := c.Read(first); errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, ErrWantsTLS
		} else if err != nil {
			return nil, err
		}
		c.unread = first
	}
	const handshakeRecord = 22
	if c.unread[0] != handshakeRecord {
		return nil, ErrWantsTLS
	}
	_ = c.SetDeadline(time.Now().Add(entryTimeout))
	secure := tls.Server(c, d.TLS)
	// New handshakes line up for a turn one at a time, so those that have begun go
	// first. Otherwise all of a crowd would advance together, and time out together.
	d.newcomers.Lock()
	c.turns = d.Handshakes
	c.takeTurn()
	d.newcomers.Unlock()
	err := secure.Handshake()
	<-c.turns
	c.turns = nil
	return secure, err
}

// refuse closes a connection, and tells the client why if it can read that.
// The write cannot block, since nothing was written before it.
func (d *Door) refuse(c *conn, err error, plain bool) {
	if plain {
		_ = c.SetDeadline(time.Now().Add(time.Second))
		_, _ = c.Write(d.Refusal(err))
	}
	_ = c.Close()
	if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) { // a balancer's health check connects and hangs up
		d.warn("refused a connection", c.remote.String(), err)
	}
}

// warn logs at most once in a while, since strangers decide how often it is called.
func (d *Door) warn(message, address string, err error) {
	level := slog.LevelDebug
	d.warnings.Do(func() { level = slog.LevelWarn })
	d.Logger.Log(context.Background(), level, message, "address", address, "error", err)
}
