package router

import (
	"cmp"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// This file has the steps of a login that only concern endpoints.

// client returns whom the login is for: an app, or "NAME@APP".
func (l *login) client() string { return names.JoinAddress(l.Endpoint, l.App) }

// parseEndpoint checks the fields about the endpoint's name, and reads its certificate.
func (l *login) parseEndpoint() error {
	if endpoint, _ := names.SplitAddress(l.App); endpoint != "" {
		return wire.Errorf(wire.CodeBadRequest, `"app" must be only the app's name; an endpoint's goes in "endpoint", and needs a client that knows endpoints`)
	}
	if l.Endpoint == "" {
		if l.EndpointLogin != (wire.EndpointLogin{}) {
			return wire.Errorf(wire.CodeBadRequest, "certificate, several and call_only are for a login with an endpoint's name")
		}
		return nil
	}
	if err := cmp.Or(names.CheckApp(l.App), names.CheckAddress(l.client())); err != nil {
		return wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	switch {
	case l.Sn != 0:
		return wire.Errorf(wire.CodeBadRequest, "an endpoint has no instance number")
	case l.CallOnly && len(l.Services) > 0:
		return wire.Errorf(wire.CodeBadRequest, "a login with call_only cannot have services")
	case l.term.state().Level() < fsm.Level1:
		return wire.Errorf(wire.CodeUnavailable, "endpoints work once every node of the cluster has been upgraded")
	case l.Certificate == "":
		return nil
	}
	certificate, err := parseCertificate(l.Certificate, l.client())
	if err != nil {
		return err
	}
	l.certificate, l.Several = certificate, certificate.Several
	return nil
}

// errEnded refuses a login whose session has ended. If the new session that the client
// would start next would replace another, it is the older of two and must stay out.
func (l *login) errEnded(state *appliedState) error {
	app := state.App(l.App)
	if app == nil || len(state.ReplacedBy(&fsm.Session{AppID: app.ID, Endpoint: l.Endpoint, Several: l.Several, CallOnly: l.CallOnly})) == 0 {
		return errSessionExpired()
	}
	return wire.Errorf(wire.CodeReplaced, "a newer login has taken the name %s", l.client())
}

// refuseResume is errEnded for a resume. A client believes that it was replaced for good,
// so a deposed leader must not say so.
func (l *login) refuseResume(state *appliedState) error {
	refusal := l.errEnded(state)
	if asWireError(refusal).Code != wire.CodeReplaced {
		return refusal
	}
	return cmp.Or(l.term.verify(), refusal)
}

// checkEndpointLimits holds a new session to the limits of one name, if an endpoint's key
// asks for it. It then returns how many service names the session would add.
func (l *login) checkEndpointLimits(state *appliedState, app *fsm.App, session *fsm.Session, now time.Time) (added int, err error) {
	if !l.key.isEndpointKey() {
		return 0, nil
	}
	if err := l.term.quotas.takeLogin(l.client(), now); err != nil {
		return 0, err
	}
	added, err = state.CheckEndpointOffers(app, session, maxEndpointServices)
	return added, clusterError(err)
}
