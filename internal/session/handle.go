package session

// A Handle is the part of a client.Client that points to its Session.
//
// A client.Client embeds it under an unexported name. The module's own packages
// can then get from the client to its session with [Of], for control requests,
// and package admin can present a session as a client with [Session.Bind].
// Neither adds to the public API, since a Handle has nothing exported.
type Handle struct{ pointer }

// pointer is a type of its own because a type that is defined from Handle
// inherits only the methods of Handle's embedded fields.
type pointer struct{ session *Session }

func (p *pointer) handle() *pointer { return p }

// A Holder is a pointer to a struct that embeds a Handle, such as a *client.Client.
type Holder interface{ handle() *pointer }

// Of returns the session that h is bound to.
func Of(h Holder) *Session { return h.handle().session }

// Bind makes s the session of h.
func (s *Session) Bind(h Holder) { h.handle().session = s }
