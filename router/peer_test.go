package router_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
)

// testTimeout is long enough that only a fault, and no busy machine, reaches it.
const testTimeout = 30 * time.Second

// A peer speaks the wire protocol frame by frame, with no client in between.
type peer struct {
	t     *testing.T
	conn  net.Conn
	in    *bufio.Reader
	hello wire.Hello
	login wire.Login
	wire.Welcome
	lastID   uint32
	rotation wire.KeyRotation // the latest that it was told of
}

func withLimits(limits router.Limits) soetest.Option {
	return func(cfg *server.Config) { cfg.Limits = limits }
}

// open connects, and reads nothing.
func open(t *testing.T, address string) *peer {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return &peer{t: t, conn: conn, in: bufio.NewReader(conn)}
}

// greet connects and reads up to the LOGIN_HELLO.
func greet(t *testing.T, address string) *peer {
	t.Helper()
	p := open(t, address)
	f := p.read()
	if f.Header().Service == wire.OpGoAway {
		f = p.read() // a follower may not yet have heard of the leader
	}
	p.decode(f, wire.OpHello, &p.hello)
	return p
}

// logIn starts a session whose heartbeat is slow enough to be left out.
func logIn(t *testing.T, cfg client.Config, services ...string) *peer {
	t.Helper()
	p := greet(t, cfg.Seeds[0])
	p.mustLogIn(cfg.Key, loginOf(cfg.App, services...))
	return p
}

// loginOf returns a login as an app, or as "NAME@APP".
func loginOf(address string, services ...string) wire.Login {
	l := wire.Login{Version: wire.Version, Token: rand.Text(), HeartbeatMS: 60_000}
	l.Endpoint, l.App = names.SplitAddress(address)
	for _, name := range services {
		l.Services = append(l.Services, wire.Offer{Name: name})
	}
	return l
}

func consoleOf(c *soetest.Cluster) client.Config {
	return client.Config{Seeds: c.Seeds(), App: names.ConsoleApp, Key: c.AdminKey()}
}

func (p *peer) tryLogIn(key string, l wire.Login) *wire.Error {
	p.t.Helper()
	l.Certificate, l.Signature = sign(key, names.JoinAddress(l.Endpoint, l.App), p.hello.Nonce)
	p.login = l
	return p.ask(wire.OpLogin, l, &p.Welcome)
}

// sign signs the nonce with the key of an app, or of an endpoint, which has a certificate.
func sign(key, address string, nonce []byte) (certificate string, signature []byte) {
	if parsed, private, err := endpointkey.Parse(key); err == nil {
		return parsed.Text, wire.Sign(private, address, nonce)
	}
	return "", wire.Sign(wire.PrivateKey(key), address, nonce)
}

func (p *peer) mustLogIn(key string, l wire.Login) {
	p.t.Helper()
	if err := p.tryLogIn(key, l); err != nil {
		p.t.Fatal(err)
	}
}

// resume continues the peer's session on a new connection.
func (p *peer) resume(cfg client.Config) (*peer, *wire.Error) {
	p.t.Helper()
	next, l := greet(p.t, cfg.Seeds[0]), p.login
	l.Resume = true
	return next, next.tryLogIn(cfg.Key, l)
}

func (p *peer) write(b []byte) {
	p.t.Helper()
	_ = p.conn.SetWriteDeadline(time.Now().Add(testTimeout))
	if _, err := p.conn.Write(b); err != nil {
		p.t.Fatal(err)
	}
}

func (p *peer) tryRead() (wire.Frame, error) {
	_ = p.conn.SetReadDeadline(time.Now().Add(testTimeout))
	length, err := p.in.Peek(4)
	if err != nil {
		return nil, err
	}
	f := make([]byte, 4+binary.BigEndian.Uint32(length))
	if _, err := io.ReadFull(p.in, f); err != nil {
		return nil, err
	}
	return wire.Split(f, len(f))
}

// read returns the next frame, passing over keepalives and notices of a key's rotation.
func (p *peer) read() wire.Frame {
	p.t.Helper()
	for {
		f, err := p.tryRead()
		if err != nil {
			p.t.Fatalf("reading a frame: %v", err)
		}
		switch h := f.Header(); {
		case h.Kind == wire.KindNotice && h.Service == wire.OpRenew:
			p.decode(f, wire.OpRenew, &p.rotation)
		case h.Service != wire.OpHeartbeat-1 || h.MessageID != 0:
			return f
		}
	}
}

// decode checks that the frame has the ServiceId, and parses its body unless v is nil.
func (p *peer) decode(f wire.Frame, op int16, v any) {
	p.t.Helper()
	if got := f.Header().Service; got != op {
		p.t.Fatalf("got ServiceId %d with %q, want %d", got, f.Body(), op)
	}
	if v == nil {
		return
	}
	if err := f.Decode(v); err != nil {
		p.t.Fatal(err)
	}
}

// ask sends a control request, whose answer must be the next frame.
func (p *peer) ask(op int16, body, answer any) *wire.Error {
	p.t.Helper()
	p.lastID++
	p.write(wire.AppendControl(nil, wire.KindRequest, op, p.lastID, body))
	f := p.read()
	var refusal *wire.Error
	if f.Header().Kind == wire.KindError {
		answer = &refusal
	}
	p.decode(f, op-1, answer)
	if f.Header().MessageID != p.lastID {
		p.t.Fatalf("the answer has MessageId %d, want %d", f.Header().MessageID, p.lastID)
	}
	return refusal
}

func (p *peer) mustAsk(op int16, body, answer any) {
	p.t.Helper()
	if err := p.ask(op, body, answer); err != nil {
		p.t.Fatal(err)
	}
}

// sync shows that the router has handled all that was sent, and sent nothing.
func (p *peer) sync() {
	p.t.Helper()
	p.mustAsk(wire.OpHeartbeat, nil, nil)
}

// wantGoAway checks that the next frame is that GOAWAY, and the last.
func (p *peer) wantGoAway(code string) wire.GoAway {
	p.t.Helper()
	var g wire.GoAway
	p.decode(p.read(), wire.OpGoAway, &g)
	if g.Code != code {
		p.t.Fatalf("got GOAWAY %+v, want %s", g, code)
	}
	p.wantClosed()
	return g
}

func (p *peer) wantClosed() {
	p.t.Helper()
	if f, err := p.tryRead(); err != io.EOF { //nolint:errorlint // only a clean end will do
		p.t.Fatalf("got %q and %v, want the end of the connection", f, err)
	}
}

// request returns a call on the slot to the first service of the provider.
func (p *peer) request(to *peer, slot int, payload []byte) []byte {
	p.lastID++
	return wire.AppendCall(nil,
		wire.Header{ToID: to.AppID, Service: to.Services[0].ID, Kind: wire.KindRequest, MessageID: p.lastID},
		&wire.Envelope{Stamp: wire.Stamp{Slot: uint16(slot), Epoch: p.Epoch, Timeout: 60_000}, Payload: payload})
}

// readCall reads the next frame, which must belong to a call and be of the kind.
func (p *peer) readCall(kind wire.Kind) (wire.Header, wire.Envelope) {
	p.t.Helper()
	f := p.read()
	e, err := f.Envelope()
	if err != nil || f.Header().Kind != kind {
		p.t.Fatalf("got %+v with %q, want kind %d", f.Header(), f.Body(), kind)
	}
	return f.Header(), e
}

// answer responds to a call that readCall returned.
func (p *peer) answer(h wire.Header, e wire.Envelope, payload string) {
	p.t.Helper()
	p.write(wire.AppendCall(nil, h.Reply(wire.KindResponse), &wire.Envelope{
		Stamp: wire.Stamp{Caller: e.Caller, Slot: e.Slot}, Payload: []byte(payload),
	}))
}

// readFailure reads the next frame, which must be a call's ERROR.
func (p *peer) readFailure() *wire.Error {
	p.t.Helper()
	_, e := p.readCall(wire.KindError)
	failure := new(wire.Error)
	if err := json.Unmarshal(e.Payload, failure); err != nil {
		p.t.Fatal(err)
	}
	return failure
}

func wantCode(t *testing.T, err *wire.Error, code string) {
	t.Helper()
	if err == nil || err.Code != code {
		t.Fatalf("got %v, want %s", err, code)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func echoMux() *client.Mux {
	mux := client.NewMux()
	mux.Handle("echo", func(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil })
	return mux
}

// bystander returns a check that an uninvolved pair of clients still works.
func bystander(t *testing.T, c *soetest.Cluster) func() {
	c.Dial("bystander", echoMux())
	caller := c.Dial("passer-by", nil)
	return func() {
		t.Helper()
		if got, err := caller.Call(t.Context(), "bystander", "echo", []byte("hi")); err != nil || string(got) != "hi" {
			t.Fatalf("another client's call: %q, %v", got, err)
		}
	}
}
