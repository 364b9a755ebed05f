package router

import (
	"slices"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/admin"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/socket"
)

const (
	// maxPendingRequests bounds one connection's unanswered control requests.
	maxPendingRequests = 16
	// maxInlineBody bounds the requests that are parsed on the socket's thread.
	maxInlineBody = 1 << 10
)

// control takes a control request. It runs on the socket's thread, so it answers
// only what is quick, and starts a goroutine for the rest.
func (c *conn) control(s *session, h wire.Header, f wire.Frame) {
	b, t, op := c.batch.frames, c.term, h.Service
	switch {
	case op == wire.OpHeartbeat:
		c.NoteHeartbeat(b.Now())
		c.reply(b, h, c.heartbeatReply(), nil)
	case op == wire.OpWindow:
		c.reply(b, h, nil, c.setWindow(s, f))
	case op == wire.OpWatch:
		if err := c.watchPresence(s, f); err != nil {
			c.reply(b, h, nil, err)
		}
	case op == wire.OpLogin:
		c.reply(b, h, nil, wire.Errorf(wire.CodeBadRequest, "this connection has logged in already"))
	case adminapi.IsAdmin(op) && s.AppID != fsm.ConsoleID:
		c.reply(b, h, nil, wire.Errorf(wire.CodeNotAuthorized, "only the app %s, with the admin key, may do that", names.ConsoleApp))
	case !slices.Contains([]int16{wire.OpLogout, wire.OpReload, wire.OpRenew, wire.OpPresence}, op) && !admin.Handles(op):
		c.reply(b, h, nil, wire.Errorf(wire.CodeUnsupported, "this router does not know the request %d", op))
	case c.pendingRequests.Load() >= maxPendingRequests:
		c.reply(b, h, nil, wire.Errorf(wire.CodeOverloaded, "the connection has %d control requests unanswered", maxPendingRequests))
	default:
		c.pendingRequests.Add(1)
		request := slices.Clone(f) // the socket reuses its buffer
		t.router.spawn(func() { c.serveRequest(s, request) })
	}
}

// serveRequest answers a control request that may have to wait.
func (c *conn) serveRequest(s *session, f wire.Frame) {
	h := f.Header()
	if h.Service == adminapi.OpTransfer {
		c.transferring.Store(true)
		defer c.endTransfer()
	}
	var answer any
	var err error
	switch h.Service {
	case wire.OpLogout:
		err = c.logout(s, f)
	case wire.OpRenew:
		err = c.renew(s, f)
	case wire.OpPresence:
		answer, err = c.queryPresence(s, f)
	case wire.OpReload:
		answer, err = c.term.reload(s, f, c.room)
	default:
		answer, err = c.term.admin.Handle(c.adminClient(s), f)
	}
	c.pendingRequests.Add(-1)
	c.reply(nil, h, answer, err)
}

func (c *conn) adminClient(s *session) admin.Client {
	return admin.Client{
		Session: s.Session, App: s.app, Address: c.from.address, Room: c.room, Backup: &c.backup,
		Policy: s.route.Policy(), EndpointKey: s.attachment.Load().key.isEndpointKey(), MayList: s.route.MayList(),
	}
}

// endTransfer closes the connection if the end of its term has spared it.
func (c *conn) endTransfer() {
	c.transferring.Store(false)
	if c.term.ctx.Err() != nil {
		c.goAway(wire.CodeMoved, "leadership was handed over")
	}
}

// reply answers the request with the header h. An answer that is a []byte is sent
// as it is, and any other but nil as JSON.
func (c *conn) reply(b *socket.Batch, h wire.Header, answer any, err error) {
	var f wire.Frame
	if raw, ok := answer.([]byte); ok {
		f = wire.AppendFrame(nil, wire.Header{Service: h.Service - 1, Kind: wire.KindResponse, MessageID: h.MessageID}, raw)
	} else if err == nil {
		f = wire.AppendControl(nil, wire.KindResponse, h.Service-1, h.MessageID, answer)
	}
	if length := len(f) - 4; length > c.room.Frame { // Length does not count itself
		err = wire.Errorf(wire.CodeTooLarge, "the answer would have %d bytes, and a frame at most %d; ask for less at once, or use a newer client", length, c.room.Frame)
	}
	if err != nil {
		f = wire.AppendControl(nil, wire.KindError, h.Service-1, h.MessageID, asWireError(err))
	}
	c.Send(b, f)
}

// setWindow changes how many calls the instance takes at once.
func (c *conn) setWindow(s *session, f wire.Frame) error {
	q := wire.Window{Window: wire.DefaultWindow}
	if err := body.DecodeUpTo(maxInlineBody, f, &q); err != nil {
		return err
	}
	if err := body.CheckRange("window", q.Window, 0, wire.MaxWindow); err != nil {
		return err
	}
	s.route.SetWindow(&c.batch, c, q.Window)
	c.amendTicket(c.batch.frames, func(k *ticket) { k.Window = q.Window })
	return nil
}
