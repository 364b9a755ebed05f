package client

import (
	"context"
	"iter"
	"time"

	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/internal/wire"
)

// The codes that concern endpoints.
const (
	ErrOffline      Code = wire.CodeOffline      // the endpoint that was called has no session
	ErrReplaced     Code = wire.CodeReplaced     // a newer login has this client's name, so the client is closed
	ErrKeyExpired   Code = wire.CodeKeyExpired   // this endpoint's key has expired
	ErrRevisionGone Code = wire.CodeRevisionGone // the changes that a watch needs are no longer kept; list again
)

// A KeySpec says what an endpoint's key allows. Address and Expires are required.
type KeySpec struct {
	// Address is "NAME@APP". A name has 1 to 254 visible ASCII characters other than "/" and "*".
	Address string
	// Expires is rounded up to a second. The endpoint's session ends then, unless its key is renewed.
	Expires time.Time
	// MayCall, unless it is nil, narrows the app's own list: a call must fit both. So an
	// empty list that is not nil allows no call.
	MayCall []string
	// Several lets the name have up to 32 logins at a time, as a user's tabs need.
	Several bool
	// List lets the endpoint see the presence of others, and broadcast to "*@APP".
	List bool
}

// NewEndpointKey makes a key that works only for one endpoint, from its app's key. It needs
// no cluster, and so cannot tell whether appKey is the right one.
func NewEndpointKey(appKey string, spec KeySpec) (string, error) {
	appKey = wire.TrimKey(appKey)
	switch {
	case appKey == "":
		return "", Errorf(ErrBadRequest, "the app's key is empty")
	case endpointkey.Is(appKey):
		return "", Errorf(ErrBadRequest, "an endpoint's key cannot make keys; use the app's")
	case spec.Expires.IsZero():
		return "", Errorf(ErrBadRequest, "KeySpec.Expires is not set")
	}
	key, err := endpointkey.New(wire.PrivateKey(appKey), endpointkey.Claims{
		Address: spec.Address, Expires: spec.Expires.Add(time.Second - 1).Unix(),
		MayCall: spec.MayCall, Several: spec.Several, List: spec.List,
	})
	if err != nil {
		return "", Errorf(ErrBadRequest, "%w", err)
	}
	return key, nil
}

// A Presence says whether an endpoint is online.
type Presence struct {
	// Name is the endpoint's, without its app.
	Name string
	// Online is true while it has a session, which outlives a lost connection by its grace.
	Online bool
	// Since is when it came online or, if it is offline, when it was last seen. It is zero
	// for a name that the cluster does not know.
	Since time.Time
	// Revision numbers this change among all those of the app's endpoints.
	Revision uint64
}

// Presence looks up the endpoint "NAME@APP", of an app that this one may call. A client
// with an endpoint's key needs KeySpec.List, as it does to list and to watch.
func (c *Client) Presence(ctx context.Context, address string) (Presence, error) {
	name, app := names.SplitAddress(address)
	if name == "" {
		return Presence{}, Errorf(ErrBadRequest, "%s is not an endpoint's address, NAME@APP", excerpt.Quote(address))
	}
	if err := names.CheckEndpoint(name); err != nil {
		return Presence{}, Errorf(ErrBadRequest, "%w", err)
	}
	page, err := c.session().Presence(ctx, wire.PresenceQuery{App: app, Names: []string{name}})
	if err != nil {
		return Presence{}, err
	}
	return Presence(page.Endpoints[0]), nil
}

// An EndpointQuery chooses a page of an app's endpoints. Its zero value is the first page.
type EndpointQuery struct {
	// The page has the names that follow After and start with Prefix.
	After, Prefix string
	OnlineOnly    bool
	// Limit is the most that the page has. 0 leaves that to the cluster.
	Limit int
}

// An EndpointPage is some of an app's endpoints, in order of name.
type EndpointPage struct {
	Endpoints []Presence
	// After is empty on the last page. Otherwise it is the After of the next query.
	After string
	// Revision is the app's latest. A watch from that of the first page misses no change.
	Revision uint64
}

// ListEndpoints returns a page of the endpoints of an app that this one may call.
func (c *Client) ListEndpoints(ctx context.Context, app string, q EndpointQuery) (EndpointPage, error) {
	answer, err := c.session().Presence(ctx, wire.PresenceQuery{App: app, After: q.After, Prefix: q.Prefix, OnlineOnly: q.OnlineOnly, Limit: q.Limit})
	if err != nil {
		return EndpointPage{}, err
	}
	page := EndpointPage{Endpoints: make([]Presence, len(answer.Endpoints)), After: answer.After, Revision: answer.Revision}
	for i, p := range answer.Endpoints {
		page.Endpoints[i] = Presence(p)
	}
	return page, nil
}

// WatchEndpoints yields each change of an app's endpoints that follows the revision after,
// once and in order. It waits out failovers and lost connections.
//
// It ends only with an error: that of ctx, or [ErrRevisionGone] if it has fallen so far
// behind that the cluster no longer has the next change. List again then, and watch from there.
func (c *Client) WatchEndpoints(ctx context.Context, app string, after uint64) iter.Seq2[Presence, error] {
	return func(yield func(Presence, error) bool) {
		watch := session.Watch{App: app, After: after}
		for {
			changes, err := c.session().NextChanges(ctx, &watch)
			if err != nil {
				yield(Presence{}, err)
				return
			}
			for _, change := range changes {
				if !yield(Presence(change), nil) {
					return
				}
			}
		}
	}
}
