package admin

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/banlist"
	"github.com/soe-router/soe/router/internal/body"
)

func (r *request) kick(q adminapi.Kick) (any, error) {
	result, err := r.commitAudited(fsm.Command{EndSessions: &fsm.EndSessions{IDs: []uint64{q.Session}, Reason: fsm.ReasonKicked}})
	if err == nil && result.Ended == 0 {
		err = wire.Errorf(wire.CodeNotFound, "there is no session %d", q.Session)
	}
	return nil, err
}

// getSessions needs no quorum, so that an admin can see who is connected to a
// leader that has lost it.
func (r *request) getSessions(q adminapi.GetSessions) (any, error) {
	size, err := pageSize(q.Limit)
	if err != nil {
		return nil, err
	}
	matches, err := sessionFilter(q.SessionQuery)
	if err != nil {
		return nil, err
	}
	sessions := r.Leader.Sessions(r.recordFilter(q.SessionQuery))
	if q.Closed {
		sessions = r.Leader.ClosedConnections()
	}
	var page adminapi.Sessions
	page.Sessions = []adminapi.Session{}
	r.RunListing(func() {
		remaining := 0
		// Closed connections are in no order of id, so their page starts after the one
		// that the cursor names. If that has been forgotten, so have all that follow it.
		started := !q.Closed || q.Cursor == ""
		for s := range sessions {
			if !matches(s) {
				continue
			}
			page.Total++
			switch {
			case !started:
				started = closedCursor(s) == q.Cursor
			case q.Closed || s.ID > q.After:
				remaining++
				if len(page.Sessions) < size {
					page.Sessions = append(page.Sessions, s)
				}
			}
		}
		page.Sessions = body.Fit(page.Sessions, r.client.Room.Page)
		page.More = len(page.Sessions) < remaining
	})
	if q.Closed && page.More {
		page.Cursor = closedCursor(page.Sessions[len(page.Sessions)-1])
	}
	return page, nil
}

// closedCursor names a closed connection. One session can have had several.
func closedCursor(s adminapi.Session) string { return fmt.Sprintf("%d-%d", s.ID, s.Closed.UnixNano()) }

// recordFilter returns the part of sessionFilter that can pass over a crowd of sessions
// before they are described.
func (r *request) recordFilter(q adminapi.SessionQuery) func(*fsm.Session) bool {
	endpoint, name := names.SplitAddress(q.App)
	app := r.Leader.State().App(name)
	return func(s *fsm.Session) bool {
		return (q.App == "" || app != nil && s.AppID == app.ID) && matchesKind(q, endpoint, s.Endpoint, s.Sn)
	}
}

// matchesKind tests a session's name and number against the query, whose App names the endpoint wanted.
func matchesKind(q adminapi.SessionQuery, wanted, endpoint string, sn uint8) bool {
	return (wanted == "" || endpoint == wanted) && (!q.Instances || sn != 0) && (!q.WithoutEndpoints || endpoint == "")
}

// sessionFilter returns the test for all of the query that is not about paging.
func sessionFilter(q adminapi.SessionQuery) (func(adminapi.Session) bool, error) {
	// A range is tested as a ban of it would be, so that the list is a true preview.
	var preview *banlist.List
	if q.CIDR != "" {
		prefix, err := parseCIDR(q.CIDR)
		if err != nil {
			return nil, err
		}
		ban, err := fsm.Ban{CIDR: prefix}.Normalize()
		if err != nil {
			return nil, wire.Errorf(wire.CodeBadRequest, "%v", err)
		}
		preview = banlist.New([]fsm.Ban{ban})
	}
	search, now := strings.ToLower(q.Search), time.Now()
	contains := func(text string) bool { return strings.Contains(strings.ToLower(text), search) }
	endpoint, app := names.SplitAddress(q.App)
	return func(s adminapi.Session) bool {
		return (q.App == "" || s.App == app) && matchesKind(q, endpoint, s.Endpoint, s.Sn) &&
			(preview == nil || preview.Match(s.App, s.Address, now) != nil) &&
			(search == "" || slices.ContainsFunc([]string{names.JoinAddress(s.Endpoint, s.App), s.Name, s.SDK, s.Address, strconv.FormatUint(s.ID, 10)}, contains))
	}, nil
}
