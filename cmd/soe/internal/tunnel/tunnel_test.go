//go:build linux

package tunnel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wire"
)

func TestAHalfCloseArrivesAfterItsBytesAndLeavesTheOtherDirectionOpen(t *testing.T) {
	bothWays(t, func(t *testing.T, f *fixture, a, b *net.TCPConn) {
		for i, pair := range [][2]*net.TCPConn{{a, b}, {b, a}} {
			data := randomBytes(3<<20 + i)
			go func() {
				_, _ = pair[0].Write(data)
				_ = pair[0].CloseWrite()
			}()
			expect(t, pair[1], data, nil)
		}
		f.drained()
		must(t, errors.Join(f.forwarderReports.joined(), f.providerReports.joined()))
	})
}

func TestBytesBeforeACloseWaitForALateReader(t *testing.T) {
	bothWays(t, func(t *testing.T, f *fixture, a, b *net.TCPConn) {
		must(t, b.CloseWrite())
		expect(t, a, nil, nil)
		n := fill(t, a)
		must(t, a.Close())
		expect(t, b, make([]byte, n), nil)
		f.drained()
	}, func(h *handler) { h.linger = time.Millisecond })
}

func TestAResetArrivesAsAResetAfterItsBytes(t *testing.T) {
	bothWays(t, func(t *testing.T, f *fixture, a, b *net.TCPConn) {
		// This is more than b's socket takes, so the reset finds bytes that have yet to leave.
		data := randomBytes(256 << 10)
		_, err := a.Write(data)
		must(t, err)
		eventually(t, "the tunnel has the bytes", func() bool { return unacknowledged(a) == 0 })
		reset(t, a)
		time.Sleep(100 * time.Millisecond) // A reset that is sent too early has time to show.
		expect(t, b, data, syscall.ECONNRESET)
		f.drained()
	})
}

func TestAResetThatAWriteFindsIsNoCleanEnd(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]error{"reset": syscall.ECONNRESET, "half-close and reset": nil} {
		t.Run(name, func(t *testing.T) {
			l := listen(t)
			peer, conn := dial(t, l), newTCPConn(accept(t, l))
			_, err := peer.Write([]byte("last"))
			must(t, err)
			if want == nil {
				must(t, peer.CloseWrite())
			}
			reset(t, peer)
			eventually(t, "a write fails", func() bool {
				_, err := conn.Write([]byte{0})
				return err != nil
			})
			expect(t, conn, []byte("last"), want)
		})
	}
}

func TestAResetEndsAPeerThatOnlyWrites(t *testing.T) {
	bothWays(t, func(t *testing.T, f *fixture, a, b *net.TCPConn) {
		fill(t, a)
		fill(t, b)
		reset(t, a)
		eventually(t, "the writes fail", func() bool {
			_, err := b.Write(make([]byte, 64<<10))
			return errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
		})
		f.drained()
	}, func(h *handler) { h.linger = 50 * time.Millisecond })
}

func TestAResetEndsAnEchoThatIsStuckInAWrite(t *testing.T) {
	bothWays(t, func(t *testing.T, f *fixture, a, b *net.TCPConn) {
		ended := make(chan error, 1)
		go func() {
			_, err := io.Copy(struct{ io.Writer }{b}, struct{ io.Reader }{b})
			ended <- err
		}()
		fill(t, a)
		reset(t, a)
		if err := <-ended; !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
			t.Fatalf("the echo ended with %v", err)
		}
		f.drained()
	})
}

func TestACallerThatWritesAndClosesAtOnceIsHeardToTheEnd(t *testing.T) {
	t.Parallel()
	closed := make(chan struct{})
	f := newFixture(t, func(h *handler) {
		h.linger = time.Millisecond
		h.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			<-closed
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	})
	s, err := f.open(t.Context())
	must(t, err)
	data := randomBytes(32 << 10)
	_, err = s.Write(data)
	must(t, errors.Join(err, s.Close(), f.caller.Shutdown(t.Context())))
	close(closed)
	expect(t, accept(t, f.service), data, nil)
	f.drained() // although the service has not closed its connection
}

func TestAConnectionThatIsNotReadStallsNoOther(t *testing.T) {
	bothWays(t, func(t *testing.T, f *fixture, a, b *net.TCPConn) {
		n := fill(t, a)
		f.connect()
		must(t, a.CloseWrite())
		expect(t, b, make([]byte, n), nil)
	})
}

func TestDialsThatHangStallNoOtherAndEndWithTheirCaller(t *testing.T) {
	t.Parallel()
	const hanging = wire.DefaultWindow + 1
	var dials atomic.Int32
	f := newFixture(t, func(h *handler) {
		h.linger = time.Millisecond
		h.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if dials.Add(1) <= hanging {
				<-ctx.Done()
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	})
	for range hanging {
		_, err := f.open(t.Context())
		must(t, err)
	}
	eventually(t, "all dials hang", func() bool { return dials.Load() == hanging })
	f.connect()
	must(t, f.caller.Close())
	f.drained()
}

// expectReset connects to the forwarder, and requires a reset.
func (f *fixture) expectReset() {
	f.t.Helper()
	conn, err := net.Dial("tcp", f.port.Addr().String())
	if !errors.Is(err, syscall.ECONNRESET) { // It can come before Dial has returned.
		expect(f.t, own(f.t, conn, err), nil, syscall.ECONNRESET)
	}
}

func TestOnlyTheProviderLearnsWhichAddressRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(h *handler) {
		h.dial = func(context.Context, string, string) (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 5432},
				Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
		}
	})
	f.expectReset()
	f.forwarderReports.waitFor(t, client.ErrUnavailable)
	if told := f.forwarderReports.joined().Error(); !strings.HasSuffix(told, "TCP service: connection refused") {
		t.Errorf("the caller was told %q", told)
	}
	if told := f.providerReports.joined().Error(); !strings.Contains(told, "127.0.0.1:5432") {
		t.Errorf("the provider was told %q", told)
	}
}

func TestAConnectionWithoutAProviderIsReset(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	must(t, f.provider.Shutdown(t.Context()))
	f.expectReset()
	f.forwarderReports.waitFor(t, client.ErrNotFound)
}

func TestLosingAccessResetsBothEnds(t *testing.T) {
	t.Parallel()
	for name, revoke := range map[string]func(context.Context, *admin.Client) error{
		"ban": func(ctx context.Context, a *admin.Client) error {
			_, err := a.AddBans(ctx, admin.Ban{App: "shop"})
			return err
		},
		"key": func(ctx context.Context, a *admin.Client) error {
			_, _, err := a.RotateKey(ctx, "shop", 0)
			return err
		},
		"permission": func(ctx context.Context, a *admin.Client) error {
			_, err := a.UpdateApp(ctx, admin.App{Name: "shop", MayCall: []string{"site/other"}})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			user, service := f.connect()
			must(t, revoke(t.Context(), f.cluster.Admin()))
			expect(t, user, nil, syscall.ECONNRESET)
			expect(t, service, nil, syscall.ECONNRESET)
			eventually(t, "both ends report it", func() bool { return f.forwarderReports.joined() != nil && f.providerReports.joined() != nil })
		})
	}
}

func TestClosingAForwarderResetsBothEnds(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	user, service := f.connect()
	must(t, f.forwarder.Close())
	expect(t, user, nil, syscall.ECONNRESET)
	expect(t, service, nil, syscall.ECONNRESET)
}

func TestStdioPassesEachHalfCloseOn(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	s, err := f.open(t.Context())
	must(t, err)
	service := accept(t, f.service)
	// The input and the output are two descriptors of one socket, as under inetd.
	l := listen(t)
	user, in := dial(t, l), accept(t, l)
	out, err := in.File()
	must(t, err)
	ended := make(chan error, 1)
	go func() { ended <- Stdio(t.Context(), s, in, out, false) }()

	exchange(t, user, service)
	must(t, service.CloseWrite())
	expect(t, user, nil, nil)
	_, err = user.Write([]byte("late"))
	must(t, errors.Join(err, user.CloseWrite()))
	expect(t, service, []byte("late"), nil)
	must(t, <-ended)
}

func TestStdioEndsWithTheServiceWhileItsInputIsOpen(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for interactive, want := range map[bool]error{true: nil, false: client.ErrReset} {
		s, err := f.open(t.Context())
		must(t, err)
		service := accept(t, f.service)
		exchange(t, s, service) // An earlier reset could fail the provider's dial instead.
		_, err = service.Write([]byte("bye"))
		must(t, err)
		if interactive {
			must(t, service.Close())
		} else {
			reset(t, service)
		}
		in, keyboard := io.Pipe()
		defer keyboard.Close()
		var out bytes.Buffer
		if err := Stdio(t.Context(), s, in, &out, interactive); !errors.Is(err, want) || out.String() != "bye" {
			t.Errorf("got %q and %v, want %v", &out, err, want)
		}
	}
}
