package guard

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"
)

const (
	// firstByteTimeout is short so that a client without TLS, which waits for
	// the node to speak first, is soon told why the node does not.
	firstByteTimeout = 5 * time.Second
	handshakeTimeout = 10 * time.Second
	refusalTimeout   = time.Second
	// acceptRetryDelay follows a failed Accept. The usual cause is a shortage of
	// file descriptors, which passes.
	acceptRetryDelay = 100 * time.Millisecond
	warningInterval  = 10 * time.Second
)

// Config says how one port is protected.
type Config struct {
	// Limiter counts the port's connections. Several ports may share one.
	Limiter *Limiter
	// TrustedProxies must give a client's address in a PROXY header.
	TrustedProxies []netip.Prefix
	// HeaderOptional lets them leave the header out, on a port where the client
	// speaks first. A client can then forge one if its proxy sends none.
	HeaderOptional bool
	// Prompt, if set, is sent on a connection without TLS whose PROXY header is
	// late. It must make the client send something; see awaitFirstByte.
	Prompt []byte
	// TLS is nil for a port without TLS.
	TLS *tls.Config
	// Handshakes is required with TLS. Several ports may share one.
	Handshakes *HandshakeLimiter
	// Logger is told of refused connections.
	Logger *slog.Logger
}

// A Listener accepts the connections of one port, and passes on those that get
// through its checks.
type Listener struct {
	listener net.Listener
	cfg      Config
	// encodeRefusal puts the reason for a refusal in the port's own protocol.
	encodeRefusal func(error) []byte
	forHTTP       bool
	warnings      rate.Sometimes
	explainer     limitExplainer
}

// A Conn is a connection that has got through the checks.
type Conn struct {
	// Conn is the accepted *net.TCPConn itself when nothing has to wrap it, so
	// that the router can hand it to netpoll.
	Conn net.Conn
	// Address is the client's, even behind a trusted proxy.
	Address string
	// Release must be called once Conn is closed, to free its place in the Limiter.
	Release func()
}

// NewListener protects ln. A client that is refused, and is not speaking TLS, is
// sent the bytes that encodeRefusal makes of the reason.
func NewListener(ln net.Listener, cfg Config, encodeRefusal func(error) []byte) *Listener {
	return &Listener{listener: ln, cfg: cfg, encodeRefusal: encodeRefusal, warnings: rate.Sometimes{Interval: warningInterval},
		explainer: limitExplainer{rate: rate.NewLimiter(explainedPerSecond, explainedPerSecond)}}
}

// Serve passes connections to handle until the underlying listener is closed. It
// then closes those that are still being checked, and waits for their goroutines.
// No connection is accepted while handle blocks.
func (l *Listener) Serve(handle func(Conn)) {
	defer l.explainer.running.Wait()
	var negotiating sync.WaitGroup
	defer negotiating.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for {
		accepted, err := l.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			l.warn("cannot accept a connection", l.listener.Addr().String(), err)
			time.Sleep(acceptRetryDelay)
			continue
		}
		c := &rawConn{Conn: accepted, remote: accepted.RemoteAddr(), release: func() {}}
		proxied := l.isTrustedProxy(c.remote)
		address := c.remote.String()
		if proxied {
			address = "" // until its header has come, it counts only toward the total
		}
		err = l.countUnder(c, address)
		switch {
		case err != nil:
			l.refuse(c, err)
		case proxied || l.cfg.TLS != nil:
			negotiating.Go(func() { l.negotiate(ctx, c, proxied, handle) })
		default:
			handle(l.admitted(c))
		}
	}
}

// countUnder counts c under the address, in place of any that it had before.
func (l *Listener) countUnder(c *rawConn, address string) error {
	c.release()
	release, err := l.cfg.Limiter.Acquire(address)
	if err == nil {
		c.release = release
	}
	return err
}

// admitted describes c to the handler. An http.Server always gets the wrapper,
// since it learns the address and frees the connection only through net.Conn.
func (l *Listener) admitted(c *rawConn) Conn {
	conn := Conn{Conn: c, Address: c.remote.String(), Release: c.release}
	if !l.forHTTP && len(c.unread) == 0 {
		conn.Conn = c.Conn
	}
	return conn
}

// negotiate does the steps that wait for the client: the PROXY header and the
// TLS handshake. It has a goroutine of its own, so a slow client delays no other.
func (l *Listener) negotiate(ctx context.Context, c *rawConn, proxied bool, handle func(Conn)) {
	stop := context.AfterFunc(ctx, func() { _ = c.Conn.Close() })
	defer stop()
	if proxied {
		if err := l.readProxyHeader(c); err != nil {
			l.refuse(c, err)
			return
		}
	}
	conn := l.admitted(c)
	if l.cfg.TLS != nil {
		secure, err := l.handshake(c)
		if err != nil {
			l.refuse(c, err)
			return
		}
		conn.Conn = secure
	}
	_ = c.SetDeadline(time.Time{})
	handle(conn)
}

// refuse closes a connection, and first tells the client why, unless it may be
// speaking TLS. The write cannot block, since little was written before it.
func (l *Listener) refuse(c *rawConn, err error) {
	if explaining := l.explainLimit(c, err); !explaining {
		if l.cfg.TLS == nil || errors.Is(err, errTLSRequired) {
			_ = c.SetDeadline(time.Now().Add(refusalTimeout))
			_, _ = c.Write(l.encodeRefusal(err))
		}
		_ = c.Close()
	}
	// A load balancer's health check connects, and then hangs up or says nothing.
	// That is not worth a warning.
	if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, errSilentProxy) {
		l.warn("refused a connection", c.remote.String(), err)
	}
}

// warn logs one warning in each warningInterval and the rest at the debug level,
// since anyone on the network decides how often it is called.
func (l *Listener) warn(message, address string, err error) {
	level := slog.LevelDebug
	l.warnings.Do(func() { level = slog.LevelWarn })
	l.cfg.Logger.Log(context.Background(), level, message, "address", address, "error", err)
}
