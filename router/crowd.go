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

// A relay costs both nodes a handshake, and most of a crowd that reconnects want
// none: they would read the hello and go to the leader's own address. So only a
// burst of relays, and then so many a second, start unasked and at once.
const (
	promptBurst, promptRelays = 200, 50
	crowdDelay                = time.Second
)

// divert tells one of a crowd where the leader is, and reports whether it then
// left. Otherwise it has asked for the relay, or has said nothing for crowdDelay.
func (r *Router) divert(client net.Conn, s *state) (left bool) {
	switch client.(type) {
	case *net.TCPConn, *tls.Conn:
	default:
		return false // the gateway's clients, and the node's own, can go nowhere else
	}
	leader := slices.IndexFunc(s.Members, func(m Member) bool { return m.Name == s.Leader && m.Address != "" })
	if leader < 0 || r.relays.Allow() {
		return false
	}
	hint := wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, wire.GoAway{
		Code: wire.CodeNoLeader, Message: "this node is busy; the leader is " + s.Leader, Members: s.wireMembers(), Leader: s.Members[leader].Address,
	})
	if writeWithin(client, hint, time.Second) != nil {
		return true
	}
	_ = client.SetReadDeadline(time.Now().Add(crowdDelay))
	defer func() { _ = client.SetReadDeadline(time.Time{}) }()
	n, err := io.ReadFull(client, wire.RelayRequest())
	return err != nil && (n > 0 || !errors.Is(err, os.ErrDeadlineExceeded))
}
