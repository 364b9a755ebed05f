package simulation

import (
	"fmt"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// narrowScope is that of a renewed key. It no longer covers the first target app.
var narrowScope = &scheduler.Scope{MayCall: []string{fmt.Sprint("app", secondTarget)}}

// narrowKey has a calling endpoint renew its key with a narrower one. It logs in with that
// from then on, and its edge's ticket has it once the renewal is answered.
func (w *world) narrowKey() {
	c := w.anyClient(func(c *client) bool { return c.endpoint != "" && c.offers == nil && c.scope == nil && c.Attached() })
	if c == nil {
		return
	}
	w.log(c, "renews its key")
	c.scope = narrowScope
	c.conn.request(func(k *conn) {
		k.scope = narrowScope
		k.session.setScope(k.leader, narrowScope)
	}, func() { c.renewed = true })
}

func (s *session) setScope(l *leader, scope *scheduler.Scope) {
	s.scheduled.SetScope(l, scope)
	s.narrowed = scope != nil
}

// checkScope checks that a leader passes on no bytes of a stream that its caller's key has ceased to cover.
func (l *leader) checkScope(h wire.Header, segment *wire.Segment) {
	target := h.ToID
	if segment.FromProvider {
		target = h.FromID
	}
	narrowed := l.find(func(s *session) bool { return s.ID == segment.ID.Caller && s.narrowed }) != nil
	if narrowed && target == firstTarget && segment.Op == wire.SegmentData {
		l.w.violate(forbidden, "%v passed on bytes of stream %+v after its caller's key was narrowed", l, segment.ID)
	}
}

// checkRenewal checks that no call runs which a key did not cover when the call was made,
// whichever leader has routed it.
func (w *world) checkRenewal(k *call) {
	if k.afterRenewal && k.App == firstTarget {
		w.violate(forbidden, "call %v ran, though its caller's key had been narrowed", k)
	}
}

// mayBeForbidden reports whether the call's caller may have lost the permission for it.
func (w *world) mayBeForbidden(k *call) bool {
	narrowed := k.caller.scope != nil && k.App == firstTarget
	if narrowed && len(w.leaders) > 1 {
		w.reach("a narrowed key met a failover")
	}
	return narrowed || w.forbidden
}
