package scheduler

import (
	"math"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/wire"
)

// A MailboxConsumer is the caller through which one queue of a mailbox is
// delivered. In the fair queues it has the share of one calling app. No limit
// applies to it, so its owner must bound the requests that it has outstanding.
type MailboxConsumer struct {
	scheduler *Scheduler
	target    uint16
	service   int16
	endpoint  string // empty if the queue is the app's own
	conn      Conn
	// session and its app exist only to be the caller of the consumer's calls.
	session Session
	stats   callerStats // never reported
}

// NewMailboxConsumer returns a consumer that calls one service of the target
// app, and whose answers are sent to conn. No session may have its id.
func (s *Scheduler) NewMailboxConsumer(id uint64, target uint16, service int16, conn Conn) *MailboxConsumer {
	return &MailboxConsumer{
		scheduler: s, target: target, service: service, conn: conn,
		session: Session{app: &app{scheduler: s}, id: id, forMailbox: true},
	}
}

// NewEndpointConsumer is NewMailboxConsumer for the queue of one endpoint. The consumers
// of an app's endpoints may have the same id, if they never use the same MessageId on a slot.
func (s *Scheduler) NewEndpointConsumer(id uint64, target uint16, endpoint string, service int16, conn Conn) *MailboxConsumer {
	return &MailboxConsumer{
		scheduler: s, target: target, endpoint: endpoint, service: service, conn: conn,
		session: Session{app: s.mailboxApp, id: id, forMailbox: true},
	}
}

// EndpointOffers reports whether a session of the endpoint, connected or not, provides the service.
func (s *Scheduler) EndpointOffers(app uint16, endpoint string, service int16) bool {
	return s.anyProvider(app, endpoint, service, anyInstance)
}

// ProviderState returns the adminapi.ServiceBacklog.Provider of a service of an endpoint, or of
// the app itself if endpoint is empty.
func (s *Scheduler) ProviderState(app uint16, endpoint string, service int16) string {
	switch {
	case s.anyProvider(app, endpoint, service, (*instance).accepting):
		return adminapi.ProviderOnline
	case s.anyProvider(app, endpoint, service, anyInstance):
		return adminapi.ProviderPaused
	}
	return adminapi.ProviderNone
}

// IsRunning reports whether an instance or an endpoint of the app has the call now.
func (s *Scheduler) IsRunning(app uint16, id wire.CallID) bool {
	a := s.app(app)
	if a == nil {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	c := a.calls[id]
	return c != nil && c.instance != nil && !c.abandoned
}

// HasProvider reports whether an instance, connected or not, provides the service.
func (m *MailboxConsumer) HasProvider() bool {
	return m.scheduler.anyProvider(m.target, m.endpoint, m.service, anyInstance)
}

// HasAcceptingProvider reports whether a provider takes new calls, now or when it has room.
func (m *MailboxConsumer) HasAcceptingProvider() bool {
	return m.scheduler.anyProvider(m.target, m.endpoint, m.service, (*instance).accepting)
}

func anyInstance(*instance) bool { return true }

// anyProvider looks among the endpoint's sessions, or the app's own pool if endpoint is empty.
func (s *Scheduler) anyProvider(app uint16, endpoint string, service int16, matches func(*instance) bool) bool {
	a := s.app(app)
	if a == nil {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	svc := a.services[service]
	if endpoint == "" {
		return svc != nil && slices.ContainsFunc(svc.providers, matches)
	}
	e := a.endpoints[endpoint]
	return e != nil && slices.ContainsFunc(e.instances, func(in *instance) bool { return in.provides(svc) && matches(in) })
}

// Deliver routes a copy of a request. The request waits as long as it takes: its
// Timeout starts when an instance gets it. With FlagRetry it goes to the instance
// that holds it, or else anywhere, because a message is delivered at least once.
// With priority it goes ahead of the consumer's other waiting requests.
func (m *MailboxConsumer) Deliver(b Batch, f wire.Frame, priority bool) {
	h := f.Header()
	e, _ := f.Envelope() // the consumer's owner has built it
	a := m.scheduler.app(m.target)
	if a == nil {
		m.session.refuse(b, m.conn, h, e.Stamp, wire.Errorf(wire.CodeNotFound, "the app was removed"))
		return
	}
	a.mu.Lock()
	defer a.unlock(b)
	id := m.callID(e.Slot, h.MessageID)
	if a.removed || a.calls[id] != nil {
		m.session.refuse(b, m.conn, h, e.Stamp, wire.Errorf(wire.CodeNotFound, "the app was removed"))
		return
	}
	selector, _ := m.scheduler.takeSelector(h, &e) // it was checked when it was posted
	c := newCall(f, h, &e, "")
	// No departure is later than this epoch, so the call never fails with outcome_unknown while in doubt.
	c.id, c.epoch = id, math.MaxUint32
	c.caller, c.conn, c.stats, c.service = &m.session, m.conn, &m.stats, a.services[m.service]
	c.deadline, c.timeout = deadline.Never, time.Duration(e.Timeout)*time.Millisecond
	c.priority, c.selector = priority, selector
	if m.endpoint != "" {
		c.endpoint = a.endpointNamed(m.endpoint)
	}
	a.waitingMessages++
	a.admit(b, c)
}

// Withdraw takes a request back if it is still waiting for an instance, and
// reports whether it did. The request is then never answered.
func (m *MailboxConsumer) Withdraw(b Batch, slot uint16, messageID uint32) (withdrawn bool) {
	m.withCall(b, slot, messageID, func(a *app, c *call) {
		withdrawn = c.instance == nil && c.doubt == nil
		if withdrawn {
			a.deadlines.Remove(&c.timer)
			c.charge(-1)
			a.discard(c)
		}
	})
	return withdrawn
}

// Cancel gives a request up, wherever it is.
func (m *MailboxConsumer) Cancel(b Batch, slot uint16, messageID uint32) {
	m.withCall(b, slot, messageID, func(a *app, c *call) {
		if c.instance != nil {
			sendCancel(b, c, c.instance)
		}
		a.giveUp(b, c, errWithdrawn)
	})
}

func (m *MailboxConsumer) callID(slot uint16, messageID uint32) wire.CallID {
	return wire.CallID{Caller: m.session.id, Slot: slot, MessageID: messageID}
}

// withCall calls use under the target's lock, unless the call is over.
func (m *MailboxConsumer) withCall(b Batch, slot uint16, messageID uint32, use func(*app, *call)) {
	a := m.scheduler.app(m.target)
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.unlock(b)
	if c := a.calls[m.callID(slot, messageID)]; c != nil && !c.abandoned {
		use(a, c)
	}
}

// startTimeout gives a message its deadline, when it is first dispatched.
func (a *app) startTimeout(b Batch, c *call) {
	c.arrived, c.deadline, c.timeout = b.Now(), b.Now()+c.timeout, 0
	a.deadlines.Set(&c.timer, c, c.deadline)
	a.waitingMessages--
}
