package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/nettest"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/soetest"
)

func streaming(name string, handler client.StreamHandler) *client.Mux {
	mux := client.NewMux()
	mux.HandleStream(name, handler)
	return mux
}

func echoStream(_ context.Context, s *client.Stream) error {
	_, err := io.Copy(s, s)
	return err
}

// naming is a handler that sends a name of one letter, and then echoes.
func naming(name string) client.StreamHandler {
	return func(ctx context.Context, s *client.Stream) error {
		_, _ = io.WriteString(s, name) // the echo reports any error
		return echoStream(ctx, s)
	}
}

func readName(t *testing.T, s *client.Stream) string {
	t.Helper()
	name := make([]byte, 1)
	_, err := io.ReadFull(s, name)
	must(t, err)
	return string(name)
}

// open opens a stream that is given up when the test ends or has taken too long.
func open(t *testing.T, c *client.Client, app, service string, opts ...client.CallOption) *client.Stream {
	t.Helper()
	ctx := testContext(t)
	s, err := c.OpenStream(ctx, app, service, opts...)
	must(t, err)
	context.AfterFunc(ctx, func() { _ = s.CloseWithError(ctx.Err()) })
	return s
}

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}

// checkEcho writes bytes to an echoing stream, and checks that they come back.
func checkEcho(t *testing.T, s *client.Stream, size int) {
	t.Helper()
	want, got := randomBytes(size), make([]byte, size)
	go func() { _, _ = s.Write(want) }() // the read reports any error
	if _, err := io.ReadFull(s, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the echo of %d bytes differs: %v", size, err)
	}
}

func wantCode(t *testing.T, err error, code client.Code, text string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %s with %q", err, code, text)
	}
}

func awaitOpenStreams(t *testing.T, cluster *soetest.Cluster, app string, n int) {
	t.Helper()
	eventually(t, fmt.Sprintf("the router counts %d streams", n), func() bool {
		status, err := cluster.Admin().App(testContext(t), app)
		return err == nil && status.Streams == n
	})
}

func TestAStreamIsANetConn(t *testing.T) {
	t.Parallel()
	cluster, mux := soetest.NewNode(t), client.NewMux()
	ln := mux.Listen("pipe")
	cluster.Dial("db", mux)
	shop := cluster.Dial("shop", nil)
	for _, swap := range []bool{false, true} {
		nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
			caller, err := shop.Dialer("db", "pipe")(testContext(t), "", "")
			if err != nil {
				return nil, nil, nil, err
			}
			provider, err := ln.Accept()
			if swap {
				caller, provider = provider, caller
			}
			return caller, provider, func() { _, _ = caller.Close(), provider.Close() }, err
		})
	}
	awaitOpenStreams(t, cluster, "db", 0)
}

func TestAnAnswerFollowsAHalfCloseAndAnErrorFollowsTheBytesBeforeIt(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	cfg := cluster.AddApp("db")
	cfg.Logger = slog.New(slog.DiscardHandler)
	dial(t, cfg, streaming("query", func(_ context.Context, s *client.Stream) error {
		request, err := io.ReadAll(s)
		if err != nil {
			return err
		}
		_, _ = fmt.Fprintf(s, "%s %s %s %s", s.Request().App, s.RemoteAddr(), s.LocalAddr(), request)
		switch s.Request().Header("end") {
		case "error":
			return client.Errorf("no_table", "there is none")
		case "panic":
			panic("oops")
		}
		return nil
	}))
	shop, request := cluster.Dial("shop", nil), randomBytes(1<<20)
	for end, want := range map[string]string{"clean": "<nil>", "error": "no_table: there is none", "panic": "panic: oops"} {
		s := open(t, shop, "db", "query", client.Header("end", end))
		_, err := s.Write(request)
		must(t, errors.Join(err, s.CloseWrite()))
		got, err := io.ReadAll(s)
		if string(got) != "shop shop db/query "+string(request) || fmt.Sprint(err) != want {
			t.Errorf("%s: got %d bytes and %v", end, len(got), err)
		}
	}
}

func TestCloseDeliversWhatWasWrittenAndFailsTheOtherEndsWrites(t *testing.T) {
	t.Parallel()
	cluster, got := soetest.NewNode(t), make(chan string, 1)
	cluster.Dial("db", streaming("log", func(ctx context.Context, s *client.Stream) error {
		<-ctx.Done()
		data, readErr := io.ReadAll(s)
		_, writeErr := s.Write([]byte("late"))
		got <- fmt.Sprint(string(data), " ", readErr, " ", errors.Is(writeErr, client.ErrReset))
		return nil
	}))
	shop := cluster.Dial("shop", nil)
	s := open(t, shop, "db", "log")
	_, err := s.Write([]byte("last words"))
	must(t, errors.Join(err, s.Close(), shop.Shutdown(testContext(t))))
	if text := receive(t, got); text != "last words <nil> true" {
		t.Errorf("the handler saw %q", text)
	}
	if _, err := s.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a read after Close gave %v", err)
	}
}

func TestAStreamThatCannotOpenSaysWhy(t *testing.T) {
	t.Parallel()
	cluster, ctx := soetest.NewNode(t), testContext(t)
	mux := streaming("pipe", echoStream)
	mux.Handle("echo", echo)
	must(t, mux.Listen("closed").Close())
	cfg := cluster.AddApp("db")
	cfg.MaxStreams = 2
	dial(t, cfg, mux)
	shop := cluster.Dial("shop", nil)
	openErr := func(c *client.Client, service string) error {
		_, err := c.OpenStream(ctx, "db", service)
		return err
	}
	wantCode(t, openErr(shop, "none"), client.ErrNoService, "none")
	wantCode(t, openErr(shop, "echo"), client.ErrUnsupported, "takes calls, and no streams")
	wantCode(t, openErr(shop, "closed"), client.ErrUnavailable, "closed its listener")
	wantCode(t, receive(t, goCall(ctx, shop, "db", "pipe")), client.ErrUnsupported, "takes streams, and no calls")
	wantCode(t, openErr(dial(t, cluster.AddApp("guest", "db/echo"), nil), "pipe"), client.ErrNotAuthorized, "db/pipe")

	first, _ := open(t, shop, "db", "pipe"), open(t, shop, "db", "pipe")
	err := openErr(shop, "pipe")
	wantCode(t, err, client.ErrOverloaded, "2 streams from this app")
	if client.MaybeRan(err) {
		t.Error("a refused stream may have run")
	}
	must(t, first.Close())
	eventually(t, "the closed stream has made room", func() bool { return openErr(shop, "pipe") == nil })

	cfg = cluster.AddApp("small", "db")
	cfg.MaxStreams = 1
	small := dial(t, cfg, nil)
	open(t, small, "db", "pipe")
	wantCode(t, openErr(small, "pipe"), client.ErrOverloaded, "the client has opened 1 streams")
}

func TestMiddlewareSeesAndMayRefuseAStream(t *testing.T) {
	t.Parallel()
	type userKey struct{}
	cluster := soetest.NewNode(t)
	mux := streaming("who", func(ctx context.Context, s *client.Stream) error {
		_, err := fmt.Fprint(s, ctx.Value(userKey{}), ctx.Err(), client.RequestFrom(ctx).Stream)
		return err
	})
	mux.Use(func(next client.Handler) client.Handler {
		return func(ctx context.Context, req *client.Request) ([]byte, error) {
			if req.Header("user") == "" {
				return nil, client.Errorf("anonymous", "who are you?")
			}
			return next(context.WithValue(ctx, userKey{}, req.Header("user")+" "), req)
		}
	})
	cluster.Dial("db", mux)
	_, err := cluster.Dial("guest", nil).OpenStream(testContext(t), "db", "who")
	wantCode(t, err, "anonymous", "who are you?")

	cfg := cluster.AddApp("shop", "db")
	cfg.Middleware = []client.CallMiddleware{func(next client.Invoker) client.Invoker {
		return func(ctx context.Context, call *client.Call) ([]byte, error) {
			call.SetHeader("user", fmt.Sprint("stream:", call.Stream))
			return next(ctx, call)
		}
	}}
	if got, err := io.ReadAll(open(t, dial(t, cfg, nil), "db", "who")); err != nil || string(got) != "stream:true <nil> true" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestLosingAccessOrTheOtherEndResetsAStreamAtBothEnds(t *testing.T) {
	t.Parallel()
	cluster, ctx, ended := soetest.NewNode(t), testContext(t), make(chan error, 1)
	cluster.Dial("db", streaming("pipe", func(ctx context.Context, s *client.Stream) error {
		ended <- echoStream(ctx, s)
		return nil
	}))
	for app, c := range map[string]struct {
		cut              func(*client.Client) error
		caller, provider client.Code
		text             string
	}{
		"banned": {func(*client.Client) error {
			_, err := cluster.Admin().AddBans(ctx, admin.Ban{App: "banned"})
			return err
		}, client.ErrBanned, client.ErrOutcomeUnknown, "has ended: banned"},
		"removed": {func(*client.Client) error { return cluster.Admin().RemoveApp(ctx, "removed") }, client.ErrRevoked, client.ErrOutcomeUnknown, "has ended: revoked"},
		"demoted": {func(*client.Client) error {
			_, err := cluster.Admin().UpdateApp(ctx, admin.App{Name: "demoted", MayCall: []string{"db/other"}})
			return err
		}, client.ErrNotAuthorized, client.ErrNotAuthorized, "no longer covers"},
		"closed": {(*client.Client).Close, client.ErrClosed, client.ErrOutcomeUnknown, "has ended: logout"},
	} {
		caller := cluster.Dial(app, nil)
		s := open(t, caller, "db", "pipe")
		checkEcho(t, s, 10)
		must(t, c.cut(caller))
		_, err := s.Read(make([]byte, 1))
		wantCode(t, err, c.caller, "")
		wantCode(t, receive(t, ended), c.provider, c.text)
	}
	awaitOpenStreams(t, cluster, "db", 0)
}

func TestStreamsGoToTheLeastLoadedInstanceOrThatOfTheirKey(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	cluster.Dial("db", streaming("pipe", naming("a")))
	shop := cluster.Dial("shop", nil)
	names := func(n int, opts ...client.CallOption) (all string) {
		for range n {
			all += readName(t, open(t, shop, "db", "pipe", opts...))
		}
		return all
	}
	names(4)
	cluster.Dial("db", streaming("pipe", naming("b")))
	if got := names(4); got != "bbbb" {
		t.Errorf("beside an instance with four streams, four more went to %q", got)
	}
	if got := names(4, client.OrderKey("k")); got != "aaaa" && got != "bbbb" {
		t.Errorf("the streams with one key went to %q", got)
	}
}

func TestShutdownTakesNoNewStreamAndWaitsForTheOpenOnes(t *testing.T) {
	t.Parallel()
	cluster, ctx := soetest.NewNode(t), testContext(t)
	old := cluster.Dial("db", streaming("pipe", naming("a")))
	shop := cluster.Dial("shop", nil)
	s := open(t, shop, "db", "pipe")
	readName(t, s)
	cluster.Dial("db", streaming("pipe", naming("b")))
	done := make(chan error, 1)
	go func() { done <- old.Shutdown(ctx) }()
	eventually(t, "the window is closed", func() bool {
		status, err := cluster.Admin().App(ctx, "db")
		return err == nil && status.Instances[0].Window == 0
	})
	for range 3 {
		if name := readName(t, open(t, shop, "db", "pipe")); name != "b" {
			t.Errorf("a new stream went to %q", name)
		}
	}
	checkEcho(t, s, 1<<20)
	must(t, s.CloseWrite())
	_, err := io.ReadAll(s)
	must(t, errors.Join(err, receive(t, done)))
}

func TestShutdownWaitsForAHandlerWhoseStreamHasEnded(t *testing.T) {
	t.Parallel()
	cluster, ctx := soetest.NewNode(t), testContext(t)
	release, stored := make(chan struct{}), make(chan string, 1)
	cluster.Dial("disk", serving("store", func(_ context.Context, r *client.Request) ([]byte, error) {
		stored <- string(r.Payload)
		return nil, nil
	}))
	var provider atomic.Pointer[client.Client]
	provider.Store(cluster.Dial("db", streaming("log", func(_ context.Context, s *client.Stream) error {
		<-release
		data, err := io.ReadAll(s)
		if err == nil {
			_, err = provider.Load().Call(ctx, "disk", "store", data)
		}
		if err != nil {
			stored <- err.Error()
		}
		return err
	})))
	shop := cluster.Dial("shop", nil)
	s := open(t, shop, "db", "log")
	_, err := s.Write([]byte("last words"))
	must(t, errors.Join(err, s.Close(), shop.Shutdown(ctx)))

	done := make(chan error, 1)
	go func() { done <- provider.Load().Shutdown(ctx) }()
	eventually(t, "the window is closed", func() bool {
		status, err := cluster.Admin().App(ctx, "db")
		return err == nil && (len(status.Instances) == 0 || status.Instances[0].Window == 0)
	})
	close(release)
	if got := receive(t, stored); got != "last words" {
		t.Errorf("got %q", got)
	}
	must(t, receive(t, done))
}

func TestStreamsThatNobodyReadsHoldTheirWindowAndNothingUp(t *testing.T) {
	t.Parallel()
	const unread = 1000
	var written, blocked atomic.Int64
	cluster, mux := soetest.NewNode(t), streaming("pipe", echoStream)
	mux.Handle("echo", echo)
	piece := make([]byte, wire.InitialWindow)
	mux.HandleStream("flood", func(_ context.Context, s *client.Stream) error {
		for first := true; ; first = false {
			n, err := s.Write(piece)
			written.Add(int64(n))
			if err != nil {
				return err
			} else if first {
				blocked.Add(1)
			}
		}
	})
	cluster.Dial("db", mux)
	shop := cluster.Dial("shop", nil)
	for range unread {
		open(t, shop, "db", "flood")
	}
	eventually(t, "every window is full", func() bool { return blocked.Load() == unread })
	checkEcho(t, open(t, shop, "db", "pipe"), 4<<20)
	must(t, receive(t, goCall(testContext(t), shop, "db", "echo")))
	if got := written.Load(); got != unread*wire.InitialWindow {
		t.Errorf("%d streams took %d bytes", unread, got)
	}
}

func TestStreamsOutliveResetConnections(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	providerNet, callerNet := newNetwork(t, cluster.Seeds()), newNetwork(t, cluster.Seeds())
	dial(t, providerNet.route(cluster.AddApp("db")), streaming("pipe", echoStream))
	s := open(t, dial(t, callerNet.route(cluster.AddApp("shop", "db")), nil), "db", "pipe")
	const rounds, piece = 12, 1 << 20
	want := randomBytes(rounds * piece)
	var writer sync.WaitGroup
	writer.Go(func() { _, _ = s.Write(want) }) // the reads report any error
	got := make([]byte, piece)
	for i := range rounds {
		if _, err := io.ReadFull(s, got); err != nil || !bytes.Equal(got, want[i*piece:][:piece]) {
			t.Fatalf("piece %d differs: %v", i, err)
		}
		if i%3 != 0 {
			providerNet.reset()
		}
		if i%3 != 1 {
			callerNet.reset()
		}
	}
	writer.Wait()
}

func TestHTTPRunsOnStreamsAndItsServerEndsWithTheClient(t *testing.T) {
	t.Parallel()
	cluster, mux, served := soetest.NewNode(t), client.NewMux(), make(chan error, 1)
	ln := mux.Listen("api")
	go func() {
		served <- http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprint(w, r.RemoteAddr, " ", r.URL)
		}))
	}()
	provider := cluster.Dial("shop", mux)
	web := &http.Client{Transport: &http.Transport{DialContext: cluster.Dial("web", nil).Dialer("shop", "api")}}
	for range 3 {
		response, err := web.Get("http://shop/orders?id=1")
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		if string(body) != "web /orders?id=1" {
			t.Errorf("got %q", body)
		}
	}
	web.CloseIdleConnections()
	must(t, provider.Shutdown(testContext(t)))
	if err := receive(t, served); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the server ended with %v", err)
	}
}
