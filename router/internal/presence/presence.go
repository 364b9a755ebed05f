// Package presence tells clients which endpoints are online. It answers PRESENCE from a
// snapshot of the replicated state, and holds each WATCH until that state has news for it.
//
// A watcher keeps its own place, as a revision. So nothing here is replicated, and after
// a failover it asks the next leader the same question.
package presence

import (
	"cmp"
	"strings"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
)

const (
	// MaxNames bounds the names of one look-up.
	MaxNames = 1000
	// The default and the limit of the endpoints on a page.
	defaultPage, maxPage = 500, 5000
	// maxExamined bounds the endpoints that one page passes over.
	maxExamined = 100_000
)

// Query answers a PRESENCE about the app. A page is cut to room bytes.
func Query(state *fsm.Snapshot, app uint16, q wire.PresenceQuery, room int) (*wire.PresencePage, error) {
	err := cmp.Or(
		body.CheckRange("the number of names", len(q.Names), 0, MaxNames),
		body.CheckRange("limit", q.Limit, 0, maxPage),
	)
	if err != nil {
		return nil, err
	}
	page := &wire.PresencePage{Endpoints: []wire.Presence{}, Revision: state.PresenceRevision(app)}
	if len(q.Names) == 0 {
		fillPage(page, state, app, q, room)
		return page, nil
	}
	for _, name := range q.Names {
		if err := names.CheckEndpoint(name); err != nil {
			return nil, wire.Errorf(wire.CodeBadRequest, "%v", err)
		}
		page.Endpoints = append(page.Endpoints, describe(cmp.Or(state.Endpoint(app, name), &fsm.Endpoint{Name: name})))
	}
	return page, nil
}

func fillPage(page *wire.PresencePage, state *fsm.Snapshot, app uint16, q wire.PresenceQuery, room int) {
	limit, examined, last := cmp.Or(q.Limit, defaultPage), 0, ""
	for e := range state.Endpoints(app, max(q.After+"\x00", q.Prefix)) {
		if !strings.HasPrefix(e.Name, q.Prefix) {
			break
		}
		wanted := e.Online() || !q.OnlineOnly
		if wanted && len(page.Endpoints) == limit || examined == maxExamined {
			page.After = last
			break
		}
		if wanted {
			page.Endpoints = append(page.Endpoints, describe(e))
		}
		examined++
		last = e.Name
	}
	if fitting := body.Fit(page.Endpoints, room); len(fitting) < len(page.Endpoints) {
		page.Endpoints, page.After = fitting, fitting[len(fitting)-1].Name
	}
}

func describe(e *fsm.Endpoint) wire.Presence {
	return wire.Presence{Name: e.Name, Online: e.Online(), Since: e.Since, Revision: e.Revision}
}
