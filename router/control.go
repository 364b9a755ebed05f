package router

import (
	"encoding/json"
	"slices"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/socket"
)

// A request is a control request that is worked on away from the socket's thread.
type request struct {
	*term
	conn    *conn
	session *session
	frame   wire.Frame
}

// A handler returns the answer's body: nil for none, []byte as it is, and
// anything else as JSON.
type handler func(*request) (any, error)

// withBody makes a handler of a method that takes its request's JSON body.
func withBody[T any](f func(*request, T) (any, error)) handler {
	return func(r *request) (any, error) {
		var body T
		if err := decode(r.frame, &body); err != nil {
			return nil, err
		}
		return f(r, body)
	}
}

var handlers = map[int16]handler{
	wire.OpLogout: (*request).logout,
	wire.OpReload: withBody((*request).reload),

	adminapi.OpPutApps:     withBody((*request).putApps),
	adminapi.OpPutApp:      withBody((*request).putOneApp),
	adminapi.OpGetApps:     withBody((*request).getApps),
	adminapi.OpGetApp:      withBody((*request).getApp),
	adminapi.OpDeleteApp:   withBody((*request).deleteApp),
	adminapi.OpPutBans:     withBody((*request).putBans),
	adminapi.OpGetSessions: withBody((*request).getSessions),
	adminapi.OpKick:        withBody((*request).kick),
	adminapi.OpGetStatus:   (*request).getStatus,
	adminapi.OpTransfer:    withBody((*request).transfer),
	adminapi.OpRemoveNode:  withBody((*request).removeNode),
	adminapi.OpBackup:      withBody((*request).nextOfBackup),
	adminapi.OpGetAudit:    (*request).getAudit,

	adminapi.OpBacklog:       withBody((*request).backlog),
	adminapi.OpGetMailboxes:  withBody((*request).getMailboxes),
	adminapi.OpPeek:          withBody((*request).peek),
	adminapi.OpRetry:         withBody((*request).retry),
	adminapi.OpPurge:         withBody((*request).purge),
	adminapi.OpMailboxLimits: withBody((*request).putMailboxLimits),

	adminapi.OpReport:         (*request).report,
	adminapi.OpGetDispatchers: (*request).getDispatchers,
}

// control answers a control request. It runs on the socket's thread.
func (c *conn) control(s *session, h wire.Header, f wire.Frame) {
	b, t := c.turn.batch, c.term
	handle := handlers[h.Service]
	switch {
	case h.Service == wire.OpHeartbeat:
		c.lastHeartbeat.Store(b.Now().UnixNano())
		c.reply(b, h, wire.HeartbeatReply{Epoch: t.core.Epoch()}, nil)
	case h.Service == wire.OpWindow:
		c.reply(b, h, nil, c.setWindow(s, f))
	case h.Service == wire.OpLogin:
		c.reply(b, h, nil, wire.Errorf(wire.CodeBadRequest, "this connection has logged in already"))
	case adminapi.IsAdmin(h.Service) && s.AppID != fsm.ConsoleID:
		c.reply(b, h, nil, wire.Errorf(wire.CodeNotAuthorized, "only the app %s, with the admin key, may do that", names.ConsoleApp))
	case handle == nil:
		c.reply(b, h, nil, wire.Errorf(wire.CodeUnsupported, "this router does not know the request %d", h.Service))
	case c.work.Load() >= maxControlWork:
		c.reply(b, h, nil, wire.Errorf(wire.CodeOverloaded, "the connection has %d control requests unanswered", maxControlWork))
	default:
		c.work.Add(1)
		r := &request{term: t, conn: c, session: s, frame: slices.Clone(f)}
		t.router.spawn(func() {
			body, err := handle(r)
			c.work.Add(-1)
			c.reply(nil, h, body, err)
			if h.Service == adminapi.OpTransfer {
				c.handedOver()
			}
		})
	}
}

func (c *conn) reply(b *socket.Batch, h wire.Header, body any, err error) {
	var f wire.Frame
	if raw, ok := body.([]byte); ok {
		f = wire.AppendFrame(nil, wire.Header{Service: h.Service - 1, Kind: wire.KindResponse, MessageID: h.MessageID}, raw)
	} else if err == nil {
		f = wire.AppendControl(nil, wire.KindResponse, h.Service-1, h.MessageID, body)
	}
	if len(f) > c.maxLength {
		err = wire.Errorf(wire.CodeTooLarge, "the answer would have %d bytes, and a frame at most %d; ask for less at once", len(f), c.maxLength)
	}
	if err != nil {
		f = wire.AppendControl(nil, wire.KindError, h.Service-1, h.MessageID, asWireError(err))
	}
	c.send(b, f)
}

func decode(f wire.Frame, v any) error {
	if err := f.Decode(v); err != nil {
		return wire.Errorf(wire.CodeBadRequest, "the body is not the expected JSON: %.200s", err.Error())
	}
	return nil
}

func (c *conn) setWindow(s *session, f wire.Frame) error {
	const maxBody = 1 << 10 // it is parsed on the socket's thread
	body := wire.Window{Window: wire.DefaultWindow}
	if err := inRange("the body's size", len(f.Body()), 0, maxBody); err != nil {
		return err
	}
	if err := decode(f, &body); err != nil {
		return err
	}
	if err := inRange("window", body.Window, 0, wire.MaxWindow); err != nil {
		return err
	}
	s.route.SetWindow(&c.turn, c, body.Window)
	return nil
}

// logout leaves its answer to sessionEnded, which closes the connection with it.
func (r *request) logout() (any, error) {
	r.mu.Lock()
	r.conn.logoutAnswer = wire.AppendControl(nil, wire.KindResponse, wire.OpLogout-1, r.frame.Header().MessageID, nil)
	r.mu.Unlock()
	_, err := r.commit(fsm.Command{EndSessions: &fsm.EndSessions{IDs: []uint64{r.session.ID}, Reason: fsm.ReasonLogout}})
	return nil, err
}

// change commits an admin's change under the name that the audit record shows.
func (r *request) change(cmd fsm.Command) (fsm.Result, error) {
	cmd.By = r.conn.from.address
	if r.session.Name != "" {
		cmd.By = r.session.Name + " at " + cmd.By
	}
	return r.commit(cmd)
}

// fit returns how many of the first items, and at least one of any, can go in a
// frame of maxLength as a JSON list.
func fit[T any](items []T, maxLength int) int {
	room := maxLength - wire.MaxOverhead/2 // the rest is for the fields around the list
	for i, item := range items {
		b, _ := json.Marshal(item) // the protocol's types always encode
		if room -= len(b) + 1; room < 0 {
			return max(i, 1)
		}
	}
	return len(items)
}
