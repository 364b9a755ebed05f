package client

import (
	"context"
	"fmt"
	"slices"

	"github.com/soe-router/soe/internal/session"
)

// A Handler answers a call. Its context has the caller's deadline, and is
// cancelled when the caller gives up, the session ends or the handler returns.
//
// The client keeps the answer in case the call is resent, so the handler must
// not change those bytes afterwards.
type Handler func(ctx context.Context, req *Request) ([]byte, error)

// Middleware wraps a handler.
type Middleware func(next Handler) Handler

// A Mux is a set of named services. Fill it before Dial.
type Mux struct {
	services   []service
	middleware []Middleware
	listeners  []*listener
}

type service struct {
	name       string
	handler    Handler // nil if it takes no calls
	open       Handler // decides on a stream; nil if it takes none
	idempotent bool
	borrows    bool
	takesLarge bool // whether handler stands for a ReaderHandler
}

// NewMux returns an empty Mux.
func NewMux() *Mux { return &Mux{} }

// Handle adds a service. It panics if the handler is nil or the name is taken.
func (m *Mux) Handle(name string, handler Handler, opts ...ServiceOption) {
	if handler == nil {
		panic(fmt.Sprintf("client: the handler of %q is nil", name))
	}
	s := m.service(name)
	if s.handler != nil {
		panic(fmt.Sprintf("client: %q already has a handler", name))
	}
	s.handler = handler
	for _, opt := range opts {
		s.idempotent = s.idempotent || opt.idempotent
		s.borrows = s.borrows || opt.borrows
	}
}

// service returns the service with the name, which it adds if there is none.
func (m *Mux) service(name string) *service {
	i := slices.IndexFunc(m.services, func(s service) bool { return s.name == name })
	if i < 0 {
		i, m.services = len(m.services), append(m.services, service{name: name})
	}
	return &m.services[i]
}

// Use wraps all the services, those added earlier too. The first is outermost.
func (m *Mux) Use(middleware ...Middleware) { m.middleware = append(m.middleware, middleware...) }

// build returns the services with their middleware applied, as the session runs them.
func (m *Mux) build() []session.Service {
	if m == nil {
		return nil
	}
	var services []session.Service
	for _, s := range m.services {
		s.handler, s.open = m.wrap(s.handler), m.wrap(s.open)
		services = append(services, session.Service{
			Name: s.name, Idempotent: s.idempotent, Handle: s.handle, TakesCalls: s.handler != nil, TakesStreams: s.open != nil,
			TakesLarge: s.takesLarge, Borrows: s.borrows && !s.takesLarge,
		})
	}
	return services
}

// wrap applies the middleware to a handler, unless that is nil.
func (m *Mux) wrap(handler Handler) Handler {
	if handler == nil {
		return nil
	}
	for _, wrap := range slices.Backward(m.middleware) {
		handler = wrap(handler)
	}
	return handler
}

// A ServiceOption changes how a service is offered.
type ServiceOption struct{ idempotent, borrows bool }

// Idempotent declares that a call may safely run more than once. The router
// then moves the calls of a lost instance to another instead of failing them.
func Idempotent() ServiceOption { return ServiceOption{idempotent: true} }

// BorrowPayload promises that the handler, and the Mux's middleware, use a request's Payload only
// until they return. The answer may be that payload, or a part of it. The client then reuses the
// memory of large payloads, which saves most of its work for them. HandleReader ignores it.
func BorrowPayload() ServiceOption { return ServiceOption{borrows: true} }
