package socket_test

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/socket"
)

// testTimeout limits every wait for something that should happen.
const testTimeout = 30 * time.Second

// A transport names one way for a connection to be served.
type transport string

const (
	viaNetpoll transport = "netpoll"
	viaConn    transport = "conn"
	viaTLS     transport = "tls"
	viaWrapper transport = "wrapper" // a net.Conn and no more: no CloseWrite, no descriptor
)

// onEveryTransport runs test in parallel, once for each transport.
func onEveryTransport(t *testing.T, test func(*testing.T, transport)) {
	t.Parallel()
	for _, via := range []transport{viaNetpoll, viaConn, viaTLS, viaWrapper} {
		t.Run(string(via), func(t *testing.T) {
			t.Parallel()
			test(t, via)
		})
	}
}

// testTLS borrows the standard library's loopback certificate.
var testTLS = sync.OnceValues(func() (server, client *tls.Config) {
	s := httptest.NewUnstartedServer(nil)
	s.StartTLS()
	defer s.Close()
	return &tls.Config{Certificates: s.TLS.Certificates}, &tls.Config{InsecureSkipVerify: true}
})

// A wrappingListener hides every method of its connections that net.Conn does
// not have.
type wrappingListener struct{ net.Listener }

func (l wrappingListener) Accept() (net.Conn, error) {
	nc, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return struct{ net.Conn }{nc}, nil
}

// A fixture is a server that listens on a loopback port.
type fixture struct {
	*socket.Server
	t    testing.TB
	via  transport
	addr string
}

// serve starts a server, which is closed when the test ends.
func serve(t testing.TB, via transport, cfg socket.Config, accept socket.Accept) *fixture {
	t.Helper()
	cfg.DisableNetpoll = via == viaConn
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	s, err := socket.NewServer(cfg)
	must(t, err)
	return listen(t, s, via, accept)
}

// listen has s serve a loopback port until the test ends.
func listen(t testing.TB, s *socket.Server, via transport, accept socket.Accept) *fixture {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	switch via {
	case viaTLS:
		config, _ := testTLS()
		ln = tls.NewListener(ln, config)
	case viaWrapper:
		ln = wrappingListener{ln}
	}
	served := make(chan error, 1)
	go func() { served <- s.Serve(ln, accept) }()
	t.Cleanup(func() {
		s.Close()
		if err := receive(t, served); !errors.Is(err, socket.ErrServerClosed) {
			t.Errorf("Serve returned %v", err)
		}
	})
	return &fixture{Server: s, t: t, via: via, addr: ln.Addr().String()}
}

func (f *fixture) tryDial() (net.Conn, error) {
	nc, err := net.Dial("tcp", f.addr)
	if err != nil {
		return nil, err
	}
	if f.via == viaTLS {
		_, config := testTLS()
		nc = tls.Client(nc, config)
	}
	return nc, nc.SetDeadline(time.Now().Add(testTimeout))
}

func (f *fixture) dial() net.Conn {
	f.t.Helper()
	nc, err := f.tryDial()
	must(f.t, err)
	f.t.Cleanup(func() { nc.Close() })
	if secure, ok := nc.(*tls.Conn); ok {
		must(f.t, secure.Handshake())
	}
	return nc
}

// A serverConn is the server's end of a test connection.
type serverConn struct {
	*socket.Conn
	process func(*serverConn, *socket.Batch, []byte)
	closed  chan error
}

func (p *serverConn) Process(b *socket.Batch, msg []byte) { p.process(p, b, msg) }

// Closed closes the channel, so a second call fails the test that reads it.
func (p *serverConn) Closed(err error) {
	p.closed <- err
	close(p.closed)
}

func (p *serverConn) Malformed(b *socket.Batch, _ error) { _ = p.Send(b, []byte("malformed")) }

func echo(p *serverConn, b *socket.Batch, msg []byte) {
	if err := p.Send(b, msg); err != nil {
		p.Close(err, nil)
	}
}

// acceptFramed returns an Accept for messages with a length prefix, and a
// channel that receives the first 16 connections.
func acceptFramed(process func(*serverConn, *socket.Batch, []byte)) (socket.Accept, <-chan *serverConn) {
	accepted := make(chan *serverConn, 16)
	return func(c *socket.Conn) ([]socket.Protocol, socket.Processor) {
		p := &serverConn{Conn: c, process: process, closed: make(chan error, 1)}
		select {
		case accepted <- p:
		default:
		}
		return []socket.Protocol{socket.LengthPrefix{Max: 1 << 30}}, p
	}, accepted
}

func frame(msg []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(msg))), msg...)
}

func readFrame(r io.Reader) ([]byte, error) {
	var size [4]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return nil, err
	}
	msg := make([]byte, binary.BigEndian.Uint32(size[:]))
	_, err := io.ReadFull(r, msg)
	return msg, err
}

func write(t testing.TB, w io.Writer, data []byte) {
	t.Helper()
	_, err := w.Write(data)
	must(t, err)
}

func expect(t testing.TB, r io.Reader, want string) {
	t.Helper()
	got, err := readFrame(r)
	if err != nil || string(got) != want {
		t.Fatalf("read %.40q (%d bytes), %v; want %.40q (%d bytes)", got, len(got), err, want, len(want))
	}
}

func expectEnd(t testing.TB, r io.Reader) {
	t.Helper()
	if got, err := readFrame(r); !errors.Is(err, io.EOF) {
		t.Fatalf("read %.40q, %v; want the end", got, err)
	}
}

func expectClosed(t testing.TB, p *serverConn, want error) {
	t.Helper()
	if err := receive(t, p.closed); !errors.Is(err, want) {
		t.Fatalf("Closed got %v, want %v", err, want)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(testTimeout):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}
