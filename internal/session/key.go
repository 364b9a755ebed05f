package session

// An endpoint's key expires, or ends with the app's key that made it. If the user gives a
// callback for new ones, a timer renews the key within the session. A key that the cluster
// has refused is replaced before the next login.

import (
	"context"
	"crypto/ed25519"
	"encoding/binary"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/session/discovery"
	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// These bound the wait before a renewal that has failed is tried again.
	minRenewDelay = 100 * time.Millisecond
	maxRenewDelay = time.Hour
	// skewedRenewDelay is for a key that has expired by the local clock, which may be wrong.
	skewedRenewDelay = time.Minute
	// maxReplaceDelay is the longest wait for another key while the cluster refuses them.
	maxReplaceDelay = 15 * time.Second
)

// A key signs logins. It does not change.
type key struct {
	private     ed25519.PrivateKey
	certificate *endpointkey.Certificate // nil for an app's key
}

// parseKey reads a key that is to log in as address. An empty address fits any.
func parseKey(text, address string) (*key, *codedError) {
	if !endpointkey.Is(text) {
		return &key{private: wire.PrivateKey(text)}, nil
	}
	certificate, private, err := endpointkey.Parse(text)
	switch {
	case err != nil:
		return nil, errorf(wire.CodeBadCredentials, "%w", err)
	case address != "" && certificate.Address != address:
		return nil, errorf(wire.CodeBadCredentials, "the key is that of the endpoint %s, and cannot log in as %s",
			certificate.Address, excerpt.Quote(address))
	}
	return &key{private, certificate}, nil
}

// A renewal is the state of the search for new keys.
type renewal struct {
	// fetching is held while Config.RenewKey runs, and never with the session's lock.
	fetching sync.Mutex

	// The session's lock guards the fields below.
	timer    *time.Timer // nil without Config.RenewKey
	refusals int         // how often the cluster has refused a key since the last login
	replace  bool        // the last login's key was refused
	rotation *rotation   // the last that the router has announced, or nil
	warned   string      // the last failure that was logged for the present key
}

// A rotation says when the keys that one key of the app has signed stop working.
type rotation struct {
	appKey []byte
	at     time.Time
}

// keyEnd returns when the session's key stops working.
func (s *Session) keyEnd() time.Time {
	certificate := s.key.certificate
	if r := s.renewal.rotation; r != nil && r.at.Before(certificate.Expiry()) && certificate.SignedBy(r.appKey) {
		return r.at
	}
	return certificate.Expiry()
}

// renewalDelay returns the wait until the key's renewal. It varies, so that endpoints
// whose keys end together do not all ask at once.
func (s *Session) renewalDelay() time.Duration {
	return time.Duration(float64(time.Until(s.keyEnd())) * (0.6 + rand.Float64()/10))
}

// handleRotation brings the renewal forward if the key now ends sooner. A renewal that is
// under way plans the next one by itself.
func (s *Session) handleRotation(f wire.Frame) error {
	var notice wire.KeyRotation
	if err := f.Decode(&notice); err != nil || s.renewal.timer == nil {
		return err
	}
	before := s.keyEnd()
	s.renewal.rotation = &rotation{notice.AppKey, time.Now().Add(time.Duration(notice.WithinMS) * time.Millisecond)}
	if s.keyEnd().Before(before) && s.renewal.timer.Stop() {
		s.renewal.timer.Reset(s.renewalDelay())
	}
	return nil
}

// firstKey returns the key for the first login, and sets Config.App if the key implies it.
func (s *Session) firstKey(ctx context.Context) (k *key, err *codedError) {
	if s.cfg.Key == "" {
		k, err = s.fetchKey(ctx)
	} else {
		k, err = parseKey(s.cfg.Key, s.cfg.App)
	}
	switch {
	case err != nil:
		return nil, err
	case k.certificate != nil:
		s.cfg.App = k.certificate.Address
	case s.cfg.RenewKey != nil:
		return nil, errorf(wire.CodeBadRequest, "Config.RenewKey is set, and Config.Key is not an endpoint's key")
	}
	return k, nil
}

// fetchKey asks the user for a key. It is called without the lock.
func (s *Session) fetchKey(ctx context.Context) (*key, *codedError) {
	s.renewal.fetching.Lock()
	defer s.renewal.fetching.Unlock()
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	text, err := s.cfg.RenewKey(ctx)
	if err != nil {
		return nil, errorf(wire.CodeUnavailable, "getting a key: %w", err)
	}
	text = wire.TrimKey(text)
	if !endpointkey.Is(text) {
		return nil, errorf(wire.CodeBadCredentials, "the new key is not an endpoint's key")
	}
	return parseKey(text, s.cfg.App)
}

// adoptKey makes k the key of later logins, and plans its renewal.
func (s *Session) adoptKey(ctx context.Context, k *key) {
	s.key, s.renewal.warned = k, ""
	if s.cfg.RenewKey != nil {
		s.scheduleRenewal(ctx, s.renewalDelay())
	}
}

func (s *Session) scheduleRenewal(ctx context.Context, delay time.Duration) {
	s.stopRenewal()
	if delay <= 0 {
		delay = skewedRenewDelay
	}
	if old := s.key; !s.closed {
		s.renewal.timer = time.AfterFunc(max(delay, minRenewDelay), func() { s.renew(ctx, old) })
	}
}

func (s *Session) stopRenewal() {
	if s.renewal.timer != nil {
		s.renewal.timer.Stop()
	}
}

// renew gives the session a new key in place of old, or plans another try. Logins keep to
// the old one until a router has taken the new, so a bad new key costs nothing.
func (s *Session) renew(ctx context.Context, old *key) {
	fresh, err := s.fetchKey(ctx)
	if err == nil && fresh.certificate.Text == old.certificate.Text {
		err = errorf(wire.CodeUnavailable, "the key file or the callback still gives the key that is in use")
	}
	if err == nil {
		err = s.sendRenew(ctx, old, fresh)
	}
	s.lock()
	defer s.unlock()
	switch {
	case s.key != old: // it was refused, and replaced, meanwhile
	case err == nil:
		s.adoptKey(ctx, fresh)
	default:
		end := s.keyEnd()
		delay := min(time.Until(end)/4, maxRenewDelay)
		// The attempts come faster towards the end, and those that fail alike are not all logged.
		if ctx.Err() == nil && (delay >= time.Minute || s.renewal.warned != err.Error()) {
			s.renewal.warned = err.Error()
			s.queueCallback(func() { s.cfg.Logger.Warn("SOE key was not renewed", "app", s.cfg.App, "expires", end, "error", err) })
		}
		s.scheduleRenewal(ctx, delay)
	}
}

// sendRenew has the router take k in place of old, through any failover. It does nothing
// once old has been replaced, since k is then older than the session's key.
func (s *Session) sendRenew(ctx context.Context, old, k *key) *codedError {
	s.lock()
	defer s.unlock()
	for {
		for !s.canSendRequest() {
			if err := s.awaitChange(ctx, calls.Never); err != nil {
				return err
			}
		}
		if s.key != old {
			return nil
		}
		nonce := binary.BigEndian.AppendUint64(nil, s.status.Session)
		r := s.sendRequest(wire.OpRenew, wire.Renew{Certificate: k.certificate.Text, Signature: wire.Sign(k.private, s.cfg.App, nonce)})
		if err := s.await(ctx, calls.Never, r.done); err != nil {
			return err
		}
		if !r.dropped {
			return r.err
		}
	}
}

// isKeyRefusal reports whether another key could cure a rejection with this code.
func isKeyRefusal(code string) bool {
	return code == wire.CodeKeyExpired || code == wire.CodeRevoked || code == wire.CodeBadCredentials
}

// handleKeyRefusal is rejectCalls for a refused key that Config.RenewKey can replace. Calls
// wait for the first new key, and fail once that has been refused too.
func (s *Session) handleKeyRefusal(why *codedError) calls.Action {
	s.renewal.replace = true
	s.renewal.refusals++
	// A refused login says nothing about the session, so the next key must try to resume it.
	// The session may have a newer key than this client knows. Or a newer login may have
	// the name by now, which a new session would replace.
	if s.tables.Attached() {
		s.tables.EndWith(why.Code, why.Message)
	} else {
		s.tables.Detach()
	}
	if s.renewal.refusals == 1 {
		return calls.Reconnect
	}
	s.tables.Streams.EndAll(why.Code, why.Message)
	s.tables.Caller.FailAll(why.Code, why.Message)
	return calls.Refused
}

// replaceRefusedKey gets a new key for the next login, if the last one was refused. It is
// called without the lock. The more keys have been refused, the longer it waits first.
func (s *Session) replaceRefusedKey(ctx context.Context) {
	s.lock()
	needed, refusals := s.renewal.replace, s.renewal.refusals
	s.renewal.replace = false
	s.unlock()
	if !needed || ctx.Err() != nil {
		return
	}
	if refusals > 1 && !wait.Sleep(ctx, discovery.Jitter(min(minRenewDelay<<min(refusals, 10), maxReplaceDelay))) {
		return
	}
	fresh, err := s.fetchKey(ctx)
	if err != nil {
		if ctx.Err() == nil {
			s.cfg.Logger.Warn("SOE key was refused, and there is no new one", "app", s.cfg.App, "error", err)
		}
		return
	}
	s.lock()
	defer s.unlock()
	s.adoptKey(ctx, fresh)
}
