//go:build linux

package grpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// chatThroughKills keeps numbered messages flowing both ways while leaders are killed, and
// requires each to come back once and in order.
func (s *site) chatThroughKills(conn *grpc.ClientConn, kills int) {
	t := s.t
	chat, err := openChat(t.Context(), conn)
	rig.Must(t, err)
	numbered := func(i int64) string { return fmt.Sprint(i, strings.Repeat(".", int(i*7919%5000))) }
	var (
		sent, received atomic.Int64
		stop           atomic.Bool
		ended          atomic.Pointer[error]
	)
	go func() {
		for !stop.Load() && chat.SendMsg(wrapperspb.String(numbered(sent.Load()))) == nil {
			sent.Add(1)
		}
		_ = chat.CloseSend() // RecvMsg reports any error
	}()
	go func() {
		var err error
		defer func() { ended.Store(&err) }()
		for err == nil {
			in := new(message)
			err = chat.RecvMsg(in)
			if err == nil && in.Value != numbered(received.Add(1)-1) {
				err = fmt.Errorf("message %d is %.20q", received.Load()-1, in.Value)
			}
		}
	}()
	// These messages are sent after the call, so they cannot have waited in a buffer.
	awaitProgress := func() {
		goal := sent.Load() + 100
		rig.Eventually(t, func() error {
			if err := ended.Load(); err != nil {
				t.Fatalf("the stream ended after %d messages: %v", received.Load(), *err)
			}
			if n := received.Load(); n < goal {
				return fmt.Errorf("%d of %d messages have come back", n, goal)
			}
			return nil
		})
	}
	awaitProgress()
	for range kills {
		s.Leader().Kill()
		awaitProgress()
		s.StartAll()
	}
	stop.Store(true)
	rig.Eventually(t, func() error {
		if ended.Load() == nil {
			return errors.New("the stream has not ended")
		}
		return nil
	})
	if err := *ended.Load(); !errors.Is(err, io.EOF) || sent.Load() != received.Load() {
		t.Errorf("%d of %d messages came back, and then %v", received.Load(), sent.Load(), err)
	}
	t.Logf("%d messages came back through %d kills", received.Load(), kills)
}

func TestABidirectionalStreamOutlivesLeaders(t *testing.T) {
	s := newSite(t, 3)
	s.provide(s.serveGRPC("a"))
	s.chatThroughKills(s.dial(s.forward()), 3)
}

func TestOneConnectionUsesAllInstancesAndAStoppingProviderFailsNoRequest(t *testing.T) {
	s := newSite(t, 1)
	old := s.provide(s.serveGRPC("0"))
	conn := s.dial(s.forward())
	var (
		answeredBy sync.Map
		callers    sync.WaitGroup
		stop       atomic.Bool
	)
	defer callers.Wait()
	defer stop.Store(true)
	for range 32 {
		callers.Go(func() {
			for !stop.Load() {
				answer, err := who(t.Context(), conn)
				if err != nil {
					t.Error(err)
					return
				}
				answeredBy.Store(answer, true)
			}
		})
	}
	for i := range 5 {
		next := s.provide(s.serveGRPC(fmt.Sprint(i + 1)))
		answeredBy.Clear()
		rig.Eventually(t, func() error {
			for _, name := range []int{i, i + 1} {
				if _, ok := answeredBy.Load(fmt.Sprint(name, " user")); !ok {
					return fmt.Errorf("the server %d gets no request", name)
				}
			}
			return nil
		})
		old.Signal(syscall.SIGTERM)
		old.MustExit(0)
		old = next
	}
}

func wantStatus(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if got := status.Convert(err); got.Code() != code || !strings.Contains(got.Message(), text) {
		t.Fatalf("got %v, want %v with %q", err, code, text)
	}
}

// checkStatuses requires that a server of newServer can end its requests in each way.
func checkStatuses(t *testing.T, conn *grpc.ClientConn) {
	ctx := rig.Context(t)
	if answer, err := who(ctx, conn); answer != "a user" {
		t.Errorf("got %q and %v", answer, err)
	}
	for range 200 { // a flush that races with the end of the response would split its one frame
		wantStatus(t, conn.Invoke(ctx, "/test/Refuse", new(message), new(message)), codes.NotFound, "no such thing: 100%")
	}
	// The server ends this stream while the client could still send.
	chat, err := openChat(ctx, conn)
	rig.Must(t, err)
	rig.Must(t, errors.Join(chat.SendMsg(new(message)), chat.RecvMsg(new(message)), chat.SendMsg(wrapperspb.String("quit"))))
	wantStatus(t, chat.RecvMsg(new(message)), codes.Aborted, "as asked")
	if got := strings.Join(chat.Trailer().Get("long"), ","); got != longTrailer {
		t.Errorf("the trailer has %d bytes", len(got))
	}
}

func TestStatusesAndTrailersPass(t *testing.T) {
	s := newSite(t, 1)
	conn := s.dial(s.forward())
	_, err := who(rig.Context(t), conn)
	wantStatus(t, err, codes.Unavailable, "not_found: ")

	provider := s.provide(s.serveGRPC("a"))
	checkStatuses(t, conn)

	chat, err := openChat(rig.Context(t), conn)
	rig.Must(t, err)
	rig.Must(t, errors.Join(chat.SendMsg(new(message)), chat.RecvMsg(new(message))))
	provider.Kill()
	wantStatus(t, chat.RecvMsg(new(message)), codes.Internal, "RST_STREAM")
}

func TestOneUpstreamServesRESTAndGRPC(t *testing.T) {
	s := newSite(t, 1)
	l, rpc := s.listen(), newServer("a")
	mux := http.NewServeMux()
	mux.Handle("/test/", rpc)
	mux.HandleFunc("/rest", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto) })
	server := &http.Server{Handler: mux, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(l) }()
	defer server.Close()
	s.provide(l.Addr().String())
	address := s.forward()

	checkStatuses(t, s.dial(address))
	res, err := http.Get("http://" + address + "/rest")
	rig.Must(t, err)
	defer res.Body.Close()
	if body, err := io.ReadAll(res.Body); string(body) != "HTTP/1.1" {
		t.Errorf("got %q and %v", body, err)
	}
}

func TestAGRPCServerIsAHandlerForHandleHTTP(t *testing.T) {
	s := newSite(t, 1)
	s.shop.Services = client.NewMux()
	s.shop.Services.HandleHTTP("api", newServer("a"))
	s.Login(s.shop)
	checkStatuses(t, s.dial(s.forward()))
}

func TestTheManualsExampleOutlivesALeader(t *testing.T) {
	s := newSite(t, 3)
	grpcServer, mux, c := newServer("a"), client.NewMux(), s.Login(s.user)
	defer grpcServer.Stop()

	//nolint:errcheck // it is the manual's line
	go grpcServer.Serve(mux.Listen("rpc"))

	conn, err := grpc.NewClient("passthrough:///shop", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return c.Dialer("shop", "rpc")(ctx, "", "") }))
	rig.Must(t, err)
	defer conn.Close()
	s.shop.Services = mux
	s.Login(s.shop)
	s.chatThroughKills(conn, 1)

	page, err := os.ReadFile("docs/streams.md")
	rig.Must(t, err)
	source, err := os.ReadFile("test/grpc/grpc_test.go")
	rig.Must(t, err)
	example := regexp.MustCompile("```go\n([^`]*grpc.NewClient[^`]*)```").FindSubmatch(page)
	squeeze := func(code []byte) string { return strings.Join(strings.Fields(string(code)), " ") }
	if example == nil || !strings.Contains(squeeze(source), squeeze(example[1])) {
		t.Error("this test no longer runs the gRPC example of docs/streams.md")
	}
}
