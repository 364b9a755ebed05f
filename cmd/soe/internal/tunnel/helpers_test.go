//go:build linux

package tunnel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

// testTimeout is how long a test waits for what should come at once.
const testTimeout = time.Minute

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func listen(t *testing.T) *net.TCPListener {
	t.Helper()
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// own gives a connection a deadline, and closes it when the test ends.
func own(t *testing.T, conn net.Conn, err error) *net.TCPConn {
	t.Helper()
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	return conn.(*net.TCPConn)
}

func dial(t *testing.T, l net.Listener) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", l.Addr().String())
	return own(t, conn, err)
}

func accept(t *testing.T, l *net.TCPListener) *net.TCPConn {
	t.Helper()
	must(t, l.SetDeadline(time.Now().Add(testTimeout)))
	conn, err := l.Accept()
	return own(t, conn, err)
}

// reports collects what one end of a tunnel reports.
type reports struct {
	mu   sync.Mutex // guards errs
	errs []error
}

func (r *reports) add(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errs = append(r.errs, err)
}

// joined returns the reports so far as one error, or nil.
func (r *reports) joined() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.errs...)
}

func (r *reports) waitFor(t *testing.T, target error) {
	t.Helper()
	eventually(t, "it reports "+target.Error(), func() bool { return errors.Is(r.joined(), target) })
}

// A fixture is a tunnel from the app shop to site/db, through one node.
type fixture struct {
	t                *testing.T
	cluster          *soetest.Cluster
	caller, provider *client.Client
	forwarder        *Forwarder
	// port is the forwarder's, and service is what the provider dials.
	port, service                     *net.TCPListener
	forwarderReports, providerReports reports
}

// newFixture starts a tunnel. Each option may change its provider's end, whose linger the
// forwarder shares.
func newFixture(t *testing.T, options ...func(*handler)) *fixture {
	f := &fixture{t: t, cluster: soetest.NewNode(t), port: listen(t), service: listen(t)}
	h := handler{address: f.service.Addr().String(), dial: new(net.Dialer).DialContext, linger: 2 * testTimeout, report: f.providerReports.add}
	for _, option := range options {
		option(&h)
	}
	mux := client.NewMux()
	mux.HandleStream("db", h.serve)
	f.provider, f.caller = f.cluster.Dial("site", mux), f.cluster.Dial("shop", nil)
	f.forwarder = NewForwarder(f.open, f.forwarderReports.add)
	f.forwarder.linger = h.linger
	go func() { _ = f.forwarder.Serve(f.port) }()
	t.Cleanup(func() { _ = f.forwarder.Close() })
	return f
}

func (f *fixture) open(ctx context.Context) (*client.Stream, error) {
	return f.caller.OpenStream(ctx, "site", "db")
}

// connect returns both ends of a new connection through the tunnel.
func (f *fixture) connect() (user, service *net.TCPConn) {
	f.t.Helper()
	user = dial(f.t, f.port)
	service = accept(f.t, f.service)
	exchange(f.t, user, service)
	return user, service
}

// drained requires that both ends of the tunnel have let go of every connection.
func (f *fixture) drained() {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), testTimeout)
	defer cancel()
	must(f.t, f.forwarder.Shutdown(ctx))
	must(f.t, f.provider.Shutdown(ctx))
}

// bothWays runs a test twice, with each end of a connection as a.
func bothWays(t *testing.T, test func(t *testing.T, f *fixture, a, b *net.TCPConn), options ...func(*handler)) {
	t.Parallel()
	for _, name := range []string{"user", "service"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, options...)
			a, b := f.connect()
			if name == "service" {
				a, b = b, a
			}
			test(t, f, a, b)
		})
	}
}

// exchange requires that a byte passes each way.
func exchange(t *testing.T, a, b net.Conn) {
	t.Helper()
	for _, pair := range [][2]net.Conn{{a, b}, {b, a}} {
		_, err := pair[0].Write([]byte{42})
		must(t, err)
		got := []byte{0}
		if _, err := pair[1].Read(got); err != nil || got[0] != 42 {
			t.Fatalf("got %v and %v", got, err)
		}
	}
}

func randomBytes(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(p) // never fails
	return p
}

// expect reads r to its end, and requires the bytes and then the error, which is nil for a
// clean end.
func expect(t *testing.T, r io.Reader, want []byte, end error) {
	t.Helper()
	if got, err := io.ReadAll(r); !bytes.Equal(got, want) || !errors.Is(err, end) {
		t.Fatalf("got %d bytes and %v, want %d others and %v", len(got), err, len(want), end)
	}
}

// fill writes to conn until the tunnel takes no more, and returns how much it took.
func fill(t *testing.T, conn net.Conn) (total int) {
	t.Helper()
	for piece := make([]byte, 256<<10); total < 256<<20; {
		must(t, conn.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
		n, err := conn.Write(piece)
		total += n
		if errors.Is(err, os.ErrDeadlineExceeded) {
			must(t, conn.SetWriteDeadline(time.Now().Add(testTimeout)))
			return total
		}
		must(t, err)
	}
	t.Fatalf("the tunnel took %d bytes that nobody reads", total)
	return total
}

func reset(t *testing.T, conn *net.TCPConn) {
	t.Helper()
	must(t, errors.Join(conn.SetLinger(0), conn.Close()))
}
