package guard

import (
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"github.com/soe-router/soe/internal/wire"
)

const (
	// allAppsFactor times the limit for one app is an address's limit for all apps.
	allAppsFactor = 20
	// maxLoginSources and maxAppName bound the memory that failed logins take.
	maxLoginSources = 100_000
	maxAppName      = 64
	// evictionSample is how many buckets are examined each time that one is added.
	evictionSample = 4
)

// A loginSource is what failed logins are counted under. Each app has a count of
// its own, so that one client with a wrong key does not shut out the other apps
// behind the same NAT.
type loginSource struct {
	address netip.Prefix
	app     string // quoted, so that only the count of all apps together has ""
}

// loginSources returns the counts that a login falls under. An address that is
// not IP has none: it is the node's own gateway or console, and those apply the
// limit to their clients' addresses themselves.
func loginSources(address, app string) []loginSource {
	if from := prefixOf(address); from.IsValid() {
		return []loginSource{{from, ""}, {from, fmt.Sprintf("%.*q", maxAppName, app)}}
	}
	return nil
}

// CheckLogin returns a *wire.Error if the address has tried too many wrong keys.
// The caller must then not check the key, or guessing could go on.
func (l *Limiter) CheckLogin(address, app string) error {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, source := range loginSources(address, app) {
		if bucket := l.failures[source]; bucket != nil && bucket.TokensAt(now) < 1 {
			return wire.Errorf(wire.CodeLimit, "too many logins from this address had a wrong key; wait a minute")
		}
	}
	return nil
}

// LoginFailed counts a wrong key.
func (l *Limiter) LoginFailed(address, app string) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, source := range loginSources(address, app) {
		bucket := l.failures[source]
		if bucket == nil {
			perMinute := l.limits.FailedLogins
			if source.app == "" {
				perMinute *= allAppsFactor
			}
			l.evictBuckets(now)
			bucket = rate.NewLimiter(rate.Limit(perMinute)/60, perMinute)
			l.failures[source] = bucket
		}
		// Reserving takes a token even from an empty bucket. So guesses that all
		// passed CheckLogin at the same moment are paid for with a longer wait.
		bucket.ReserveN(now, 1)
	}
}

// evictBuckets examines a few buckets, which a map yields at random, and deletes
// those that have refilled. When the table is full it deletes any. The caller holds l.mu.
func (l *Limiter) evictBuckets(now time.Time) {
	examined := 0
	for source, bucket := range l.failures {
		if len(l.failures) >= maxLoginSources || bucket.TokensAt(now) >= float64(bucket.Burst()) {
			delete(l.failures, source)
		}
		examined++
		if examined == evictionSample {
			return
		}
	}
}
