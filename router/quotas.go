package router

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/wire"
)

// An endpoint's key is held by a device or a user, who is less trusted than the app. So
// what one name may take of its app's limits is bounded. The app's own key is not.
const (
	// These bound a name's new sessions and renewals together.
	endpointLoginsPerSecond, endpointLoginBurst = 20, 100
	// maxEndpointServices bounds the services that a name's sessions offer together. It
	// also bounds the service names that it adds in a day, to its own app and to others.
	maxEndpointServices = 64
)

// quotas has the rates at which apps and endpoints use up what they share, in one term.
type quotas struct {
	appLogins                        rateTable[appLoginKey]
	endpointLogins, endpointServices rateTable[string] // by "NAME@APP"
}

// An appLoginKey counts an app's endpoints apart, so that their crowd keeps no instance out.
type appLoginKey struct {
	app       uint16
	endpoints bool
}

// takeAppLogin counts a new session against its app's rate.
func (q *quotas) takeAppLogin(app *fsm.App, endpoint bool, perSecond int, now time.Time) error {
	_, allowed := q.appLogins.take(appLoginKey{app.ID, endpoint}, 1, rate.Limit(perSecond), 2*perSecond, now)
	if !allowed {
		return retryLater(wire.Errorf(wire.CodeLimit, "app %q is over its limit of %s per second", app.Name, plural.Count(perSecond, "login")))
	}
	return nil
}

// takeLogin counts a new session or a renewal against an endpoint's rate.
func (q *quotas) takeLogin(client string, now time.Time) error {
	_, allowed := q.endpointLogins.take(client, 1, endpointLoginsPerSecond, endpointLoginBurst, now)
	if !allowed {
		return retryLater(wire.Errorf(wire.CodeLimit, "%s is over its limit of %d logins and renewals per second", client, endpointLoginsPerSecond))
	}
	return nil
}

// addServiceNames runs add, which gives ids to n service names for a client, if the client's
// key may add so many. They are counted first, so that requests at once cannot pass the
// limit together, and given back if add is refused, so that trying again costs nothing.
func (q *quotas) addServiceNames(client string, key *credential, n int, add func() error) error {
	if n == 0 || !key.isEndpointKey() {
		return add()
	}
	refund, allowed := q.endpointServices.take(client, n, rate.Every(24*time.Hour/maxEndpointServices), maxEndpointServices, time.Now())
	if !allowed {
		return wire.Errorf(wire.CodeLimit, "%s cannot add %s: with an endpoint's key the limit is %d a day", client, plural.Count(n, "service name"), maxEndpointServices)
	}
	err := add()
	if err != nil && !asWireError(err).MaybeRan {
		refund()
	}
	return err
}

func retryLater(refusal *wire.Error) error {
	refusal.RetryAfterMS = int(minRetryAfter.Milliseconds())
	return refusal
}

// A rateTable has a token bucket for each key that has been used lately. The zero value is empty.
type rateTable[K comparable] struct {
	mu      sync.Mutex // guards the fields below
	buckets map[K]*rate.Limiter
	pruneAt int // the size at which the buckets that have refilled are next dropped
}

// take takes n tokens from the key's bucket, if it has them. refund puts them back.
func (t *rateTable[K]) take(key K, n int, limit rate.Limit, burst int, now time.Time) (refund func(), ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.buckets == nil {
		t.buckets = map[K]*rate.Limiter{}
	}
	if len(t.buckets) > t.pruneAt {
		maps.DeleteFunc(t.buckets, func(_ K, b *rate.Limiter) bool { return b.TokensAt(now) >= float64(b.Burst()) })
		t.pruneAt = 2 * len(t.buckets)
	}
	if t.buckets[key] == nil {
		t.buckets[key] = rate.NewLimiter(limit, burst)
	}
	bucket := t.buckets[key]
	if bucket.TokensAt(now) < float64(n) {
		return nil, false
	}
	taken := bucket.ReserveN(now, n)
	return func() { taken.CancelAt(now) }, true
}
