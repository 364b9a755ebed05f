package router

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// A credential is what a client has proved with a signature. It never changes.
type credential struct {
	// AppKey is the app's public key that signed the login, or else the endpoint's certificate.
	AppKey []byte
	// The rest is from that certificate. See endpointkey.Claims.
	Expires int64
	MayCall []string
	List    bool
}

// isEndpointKey reports whether it is less than the app's own key.
func (k *credential) isEndpointKey() bool { return k.Expires != 0 }

// scope returns what it allows, which is nil for the app's own key.
func (k *credential) scope() *scheduler.Scope {
	if !k.isEndpointKey() {
		return nil
	}
	return &scheduler.Scope{MayCall: k.MayCall, List: k.List}
}

// expiry returns the first moment at which an endpoint's key no longer works, and zero for an app's.
func (k *credential) expiry() time.Time {
	if !k.isEndpointKey() {
		return time.Time{}
	}
	return time.Unix(k.Expires, 0).UTC()
}

// A proof is a signature that a client has sent, with what it must fit.
type proof struct {
	client           string // an app, or "NAME@APP"
	nonce, signature []byte
	certificate      *endpointkey.Certificate // nil if the app's own key has signed
}

// parseCertificate reads the certificate that the client has sent. Nothing in it is proved yet.
func parseCertificate(text, client string) (*endpointkey.Certificate, error) {
	certificate, err := endpointkey.ParseCertificate(text)
	switch {
	case err != nil:
		return nil, wire.Errorf(wire.CodeBadCredentials, "%s", excerpt.Message(err))
	case certificate.Address != client:
		return nil, wire.Errorf(wire.CodeBadCredentials, "the key is for %s, not for %s", excerpt.Quote(certificate.Address), excerpt.Quote(client))
	}
	return certificate, nil
}

// verify returns what the proof shows, or nil if it fits none of the app's keys.
func (p proof) verify(appKeys [][]byte) *credential {
	c := p.certificate
	signed := func(key []byte) bool { return wire.Verify(key, p.client, p.nonce, p.signature) }
	if c == nil {
		if i := slices.IndexFunc(appKeys, signed); i >= 0 {
			return &credential{AppKey: appKeys[i]}
		}
		return nil
	}
	if i := slices.IndexFunc(appKeys, c.SignedBy); i >= 0 && signed(c.PublicKey) {
		return &credential{AppKey: appKeys[i], Expires: c.Expires, MayCall: c.MayCall, List: c.List}
	}
	return nil
}

// checkProof is verify with the app's present keys, once a worker is free.
func (t *term) checkProof(p proof) (key *credential) {
	_, app := names.SplitAddress(p.client)
	t.router.loginWorkers.run(func() { key = p.verify(t.state().keys(app, time.Now())) })
	return key
}

// checkKey refuses a credential that is nil, or no longer works for the client.
func (s *appliedState) checkKey(client string, key *credential, now time.Time) error {
	endpoint, app := names.SplitAddress(client)
	works := key != nil && s.keyWorks(app, key.AppKey, now)
	switch {
	case !works && endpoint == "":
		return wire.Errorf(wire.CodeBadCredentials, "there is no app %s with that key", excerpt.Quote(app))
	case !works:
		return wire.Errorf(wire.CodeBadCredentials, "there is no app %s with that key; an endpoint's key must be made from its app's present key", excerpt.Quote(app))
	case key.isEndpointKey() && !now.Before(key.expiry()):
		return wire.Errorf(wire.CodeKeyExpired, "the key of %s expired at %s", client, key.expiry().Format(time.RFC3339))
	}
	return nil
}

// renew answers a RENEW, which gives an endpoint's session a new key. After a refusal
// the session goes on under its old one.
func (c *conn) renew(s *session, f wire.Frame) error {
	if s.Endpoint == "" {
		return wire.Errorf(wire.CodeBadRequest, "only an endpoint's session can renew its key")
	}
	var q wire.Renew
	if err := body.DecodeUpTo(2*endpointkey.MaxCertificate, f, &q); err != nil {
		return err
	}
	t := c.term
	if err := t.quotas.takeLogin(s.client(), time.Now()); err != nil {
		return err
	}
	certificate, err := parseCertificate(q.Certificate, s.client())
	if err != nil {
		return err
	}
	key := t.checkProof(proof{s.client(), binary.BigEndian.AppendUint64(nil, s.ID), q.Signature, certificate})
	b := t.newBatch()
	defer b.frames.Flush()
	if err := t.sessions.replaceKey(b, c, key); err != nil {
		return err
	}
	// Of two renewals at once, the session may have kept the other's key.
	c.amendTicket(b.frames, func(k *ticket) { k.Key = s.attachment.Load().key })
	c.announceRotation(b)
	return nil
}

// announceRotation tells an endpoint whose key was made from its app's previous key when
// that stops working, so that it can renew in time. The connection must have a session.
func (c *conn) announceRotation(b *batch) {
	s := c.session.Load()
	key := s.attachment.Load().key
	if !key.isEndpointKey() {
		return
	}
	if app := c.term.state().AppByID(s.AppID); app != nil && bytes.Equal(key.AppKey, app.PreviousKey) {
		rotation := wire.KeyRotation{AppKey: key.AppKey, WithinMS: time.Until(app.PreviousUntil).Milliseconds()}
		c.Send(b.frames, wire.AppendControl(nil, wire.KindNotice, wire.OpRenew, 0, rotation))
	}
}

// replaceKey gives the connection's session another credential, if that works.
func (t *sessionTable) replaceKey(b *batch, c *conn, key *credential) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := c.session.Load()
	if err := t.state.Load().checkKey(s.client(), key, b.frames.Now()); err != nil {
		return err
	}
	if s.keyExpired {
		return errRenewedTooLate()
	}
	renewed := *s.attachment.Load()
	if renewed.conn != c || t.byID(s.ID) != s {
		return wire.Errorf(wire.CodeUnavailable, "the session has ended, or has a newer connection")
	}
	renewed.key = key
	t.setAttachment(s, &renewed)
	s.route.SetScope(b, key.scope())
	return nil
}

// errRenewedTooLate refuses a good key for a session that is ending. Its code has the client try again.
func errRenewedTooLate() error {
	return wire.Errorf(wire.CodeUnavailable, "the session is ending, because its key expired before the new one came")
}
