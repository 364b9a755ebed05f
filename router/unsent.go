package router

import (
	"slices"
	"strings"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
)

// A call whose names have no ids fails in its client, and the scheduler never sees it.
// This file has such calls counted all the same.

// countUnsent takes a client's notice of such a call.
func (c *conn) countUnsent(f wire.Frame) {
	var call wire.UnsentCall
	if err := body.DecodeUpTo(wire.MaxUnsentBody, f, &call); err != nil {
		c.route.CountInvalid()
		return
	}
	c.route.CountUnsent(call)
}

// countFailedLookup is for a client that sends no such notices. If its RELOAD is the look-up
// for a call, and the answer will fail that call, it counts one. Calls that share a look-up
// count as one.
func countFailedLookup(s *session, q *reloadBody, routes *wire.Routes) {
	named := slices.Concat(q.Services, q.Check)
	if q.ReportsUnsent || len(named) != 1 || len(q.Check) != len(q.Apps) {
		return
	}
	var call wire.UnsentCall
	call.App, call.Service, _ = strings.Cut(named[0], "/")
	switch {
	case len(routes.Denied) > 0:
		call.Code, call.Message = wire.CodeNotAuthorized, "the caller's may_call list does not cover it"
	case len(routes.Apps) == 0:
		call.Code, call.Message = wire.CodeNotFound, "there is no such app"
	case slices.ContainsFunc(routes.Apps[0].Services, func(s wire.Service) bool { return s.Name == call.Service }):
		return
	case len(routes.Apps[0].Instances) == 0:
		call.Code, call.Message = wire.CodeNotFound, "no instance is online"
	default:
		call.Code, call.Message = wire.CodeNoService, "no instance provides the service"
	}
	s.route.CountUnsent(call)
}
