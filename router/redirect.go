package router

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A relay costs both nodes a handshake, and most clients in a reconnect storm do
// not want one: they would read the hello and go to the leader's own address. So
// past this rate, a client is first told where the leader is.
const (
	relayBurst, relaysPerSecond = 200, 50
	// redirectWait is how long such a client has to leave before it is relayed after all.
	redirectWait = time.Second
)

// redirect tells a client where the leader is, if too many relays are starting,
// and reports whether it then left. If not, it has asked for the relay or has
// said nothing.
func (r *Router) redirect(client net.Conn, l *leadership) (left bool) {
	switch client.(type) {
	case *net.TCPConn, *tls.Conn:
	default:
		return false // the gateway's clients, and the node's own, can go nowhere else
	}
	leader := slices.IndexFunc(l.Members, func(m Member) bool { return m.Name == l.Leader && m.Address != "" })
	if leader < 0 {
		return false
	}
	withinRate := r.relayLimiter.Allow()
	if withinRate {
		return false
	}
	hint := wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, wire.GoAway{
		Code: wire.CodeNoLeader, Message: "this node is busy; the leader is " + l.Leader,
		Members: l.wireMembers(), Leader: l.Members[leader].Address,
	})
	if err := writeWithin(client, hint, time.Second); err != nil {
		return true
	}
	_ = client.SetReadDeadline(time.Now().Add(redirectWait))
	defer func() { _ = client.SetReadDeadline(time.Time{}) }()
	// The request for a relay is all that a client may send before the hello.
	n, err := io.ReadFull(client, make([]byte, len(wire.RelayRequest())))
	silent := n == 0 && errors.Is(err, os.ErrDeadlineExceeded)
	return err != nil && !silent
}
