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

const patience = 30 * time.Second

// A path is one way for a connection to be served.
type path string

const (
	viaNetpoll path = "netpoll"
	viaConn    path = "conn"
	viaTLS     path = "tls"
	viaWrapper path = "wrapper" // a net.Conn and no more: no CloseWrite, no descriptor
)

func onEveryPath(t *testing.T, test func(*testing.T, path)) {
	t.Parallel()
	for _, p := range []path{viaNetpoll, viaConn, viaTLS, viaWrapper} {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			test(t, p)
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

type wrappingListener struct{ net.Listener }

func (l wrappingListener) Accept() (net.Conn, error) {
	nc, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return struct{ net.Conn }{nc}, nil
}

type fixture struct {
	*socket.Server
	t    testing.TB
	path path
	addr string
}

func serve(t testing.TB, p path, cfg socket.Config, accept socket.Accept) *fixture {
	t.Helper()
	cfg.DisableNetpoll = p == viaConn
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	s, err := socket.NewServer(cfg)
	must(t, err)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	switch p {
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
	return &fixture{Server: s, t: t, path: p, addr: ln.Addr().String()}
}

func (f *fixture) tryDial() (net.Conn, error) {
	nc, err := net.Dial("tcp", f.addr)
	if err != nil {
		return nil, err
	}
	if f.path == viaTLS {
		_, config := testTLS()
		nc = tls.Client(nc, config)
	}
	return nc, nc.SetDeadline(time.Now().Add(patience))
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

// A peer is the server's end of a test connection.
type peer struct {
	*socket.Conn
	process func(*peer, *socket.Batch, []byte)
	closed  chan error
}

func (p *peer) Process(b *socket.Batch, msg []byte) { p.process(p, b, msg) }

// Closed closes the channel, so a second call fails the test that reads it.
func (p *peer) Closed(err error) {
	p.closed <- err
	close(p.closed)
}

func (p *peer) Malformed(b *socket.Batch, _ error) { _ = p.Send(b, []byte("malformed")) }

func echo(p *peer, b *socket.Batch, msg []byte) {
	if err := p.Send(b, msg); err != nil {
		p.Close(err, nil)
	}
}

// framed accepts connections with a length prefix, and reports the first few.
func framed(process func(*peer, *socket.Batch, []byte)) (socket.Accept, <-chan *peer) {
	peers := make(chan *peer, 16)
	return func(c *socket.Conn) ([]socket.Protocol, socket.Processor) {
		p := &peer{Conn: c, process: process, closed: make(chan error, 1)}
		select {
		case peers <- p:
		default:
		}
		return []socket.Protocol{socket.LengthPrefix{Max: 1 << 30}}, p
	}, peers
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

func expectClosed(t testing.TB, p *peer, want error) {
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
	case <-time.After(patience):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}
