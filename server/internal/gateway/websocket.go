package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/coder/websocket"
	"golang.org/x/net/http/httpguts"

	"github.com/soe-router/soe/internal/excerpt"
)

// maxMessage bounds the WebSocket messages that are sent. A browser sees nothing
// of a message until all of it has come, so a large one on a slow link would look
// like missed heartbeats.
const maxMessage = 64 << 10

// maxHandshakeValue is well above the length of a valid method, version or key.
const maxHandshakeValue = 128

type connKey struct{}

// withConn is the http.Server's ConnContext. It lets upgrade reach the connection
// beneath a WebSocket, which the library does not expose.
func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// upgrade hands a WebSocket to the router, which then treats it like any other
// connection from that address: the login, bans and limits are the router's.
func (g *Gateway) upgrade(w http.ResponseWriter, r *http.Request) {
	if !httpguts.HeaderValuesContainsToken(r.Header["Upgrade"], "websocket") || !httpguts.HeaderValuesContainsToken(r.Header["Connection"], "upgrade") {
		w.Header().Set("Connection", "Upgrade")
		w.Header().Set("Upgrade", "websocket")
		fail(w, badRequest(http.StatusUpgradeRequired, "/ws takes a WebSocket; a proxy in front must pass the Upgrade header on, with Connection: Upgrade"))
		return
	}
	// The library's refusals repeat these in full.
	for _, value := range []string{r.Method, r.Header.Get("Sec-WebSocket-Version"), r.Header.Get("Sec-WebSocket-Key")} {
		if len(value) > maxHandshakeValue {
			fail(w, badRequest(http.StatusBadRequest, "%s is too long for a WebSocket's method, version or key", excerpt.Quote(value)))
			return
		}
	}
	// The origin has been checked, by the same rule as for calls.
	ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return // Accept has answered
	}
	g.node.Serve(&webSocketConn{
		Conn: r.Context().Value(connKey{}).(net.Conn), ws: ws,
		messages: websocket.NetConn(context.WithoutCancel(r.Context()), ws, websocket.MessageBinary),
	}, r.RemoteAddr)
}

// A webSocketConn is a net.Conn whose bytes travel in binary messages. Deadlines and
// Close go to the connection beneath, because the library's Close waits for the peer.
type webSocketConn struct {
	net.Conn
	ws       *websocket.Conn
	messages net.Conn // used only to read and write
	closing  sync.Once
}

// Read treats a close frame without a status, which browsers send, as a clean end.
func (c *webSocketConn) Read(p []byte) (int, error) {
	n, err := c.messages.Read(p)
	if errors.Is(err, io.EOF) || websocket.CloseStatus(err) == websocket.StatusNoStatusRcvd {
		err = io.EOF
	}
	return n, err
}

func (c *webSocketConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = c.messages.Write(p[written:min(written+maxMessage, len(p))])
		written += n
	}
	return written, err
}

// CloseWrite starts the closing handshake, without which a browser may drop the
// last messages. The peer's reply ends it, or else Close does.
func (c *webSocketConn) CloseWrite() error {
	c.closing.Do(func() { go func() { _ = c.ws.Close(websocket.StatusNormalClosure, "") }() })
	return nil
}
