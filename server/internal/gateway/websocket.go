package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/coder/websocket"

	"github.com/soe-router/soe/client"
)

// maxMessage keeps messages small. A browser sees nothing of one until all of it
// has come, and would take a large one on a slow link for silence.
const maxMessage = 64 << 10

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// upgrade hands a WebSocket to the router, which then treats it like any other
// connection from that address: the login, bans and limits are the router's.
func (g *Gateway) upgrade(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") == "" {
		w.Header().Set("Upgrade", "websocket")
		writeError(w, http.StatusUpgradeRequired, client.Errorf(client.ErrBadRequest, "/ws takes a WebSocket; a proxy in front must pass the Upgrade header on"))
		return
	}
	// The origin has been checked, by the same rule as for calls.
	ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return // Accept has answered
	}
	g.node.Serve(&stream{
		Conn: r.Context().Value(connKey{}).(net.Conn), ws: ws,
		messages: websocket.NetConn(context.WithoutCancel(r.Context()), ws, websocket.MessageBinary),
	}, r.RemoteAddr)
}

// A stream is the bytes in a WebSocket's binary messages. Deadlines and Close go
// to the connection beneath, because the library's Close waits for the peer.
type stream struct {
	net.Conn
	ws       *websocket.Conn
	messages net.Conn
	closing  sync.Once
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.messages.Read(p)
	if errors.Is(err, io.EOF) || websocket.CloseStatus(err) == websocket.StatusNoStatusRcvd {
		err = io.EOF
	}
	return n, err
}

func (s *stream) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = s.messages.Write(p[written:min(written+maxMessage, len(p))])
		written += n
	}
	return written, err
}

// CloseWrite starts the closing handshake, without which a browser may drop the
// last messages. The peer's reply ends it, or else Close does.
func (s *stream) CloseWrite() error {
	s.closing.Do(func() { go func() { _ = s.ws.Close(websocket.StatusNormalClosure, "") }() })
	return nil
}
