package router

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// maxClosed is how many closed connections are remembered.
const maxClosed = 1000

func (r *request) kick(q adminapi.Kick) (any, error) {
	result, err := r.change(fsm.Command{EndSessions: &fsm.EndSessions{IDs: []uint64{q.Session}, Reason: fsm.ReasonKicked}})
	if err == nil && result.Ended == 0 {
		err = wire.Errorf(wire.CodeNotFound, "there is no session %d", q.Session)
	}
	return nil, err
}

func (r *request) getSessions(q adminapi.SessionQuery) (any, error) {
	size, err := pageSize(q.Limit)
	if err != nil {
		return nil, err
	}
	matches, err := sessionFilter(q)
	if err != nil {
		return nil, err
	}
	page := adminapi.SessionPage{Sessions: []adminapi.Session{}}
	r.router.compute(func() {
		found := slices.DeleteFunc(r.listSessions(q.Closed), func(s adminapi.Session) bool { return !matches(&s) })
		page.Total = len(found)
		if q.Closed {
			slices.Reverse(found)
		} else {
			found = slices.DeleteFunc(found, func(s adminapi.Session) bool { return s.ID <= q.After })
			slices.SortFunc(found, func(a, b adminapi.Session) int { return cmp.Compare(a.ID, b.ID) })
		}
		page.Sessions = append(page.Sessions, found[:fit(found[:min(size, len(found))], r.conn.maxLength)]...)
		page.More = len(page.Sessions) < len(found)
	})
	return page, nil
}

func sessionFilter(q adminapi.SessionQuery) (func(*adminapi.Session) bool, error) {
	var preview blacklist
	if q.CIDR != "" {
		prefix, err := parseCIDR(q.CIDR)
		if err != nil {
			return nil, err
		}
		ban, err := fsm.Ban{CIDR: prefix}.Normalize()
		if err != nil {
			return nil, clusterError(err)
		}
		preview = newBlacklist([]fsm.Ban{ban})
	}
	search, now := strings.ToLower(q.Search), time.Now()
	contains := func(text string) bool { return strings.Contains(strings.ToLower(text), search) }
	return func(s *adminapi.Session) bool {
		return (q.App == "" || s.App == q.App) &&
			(q.CIDR == "" || preview.match(s.App, s.Address, now) != nil) &&
			(search == "" || slices.ContainsFunc([]string{s.App, s.Name, s.SDK, s.Address, strconv.FormatUint(s.ID, 10)}, contains))
	}, nil
}

func (t *term) listSessions(closed bool) []adminapi.Session {
	t.mu.Lock()
	defer t.mu.Unlock()
	if closed {
		return slices.Clone(t.closed)
	}
	list := make([]adminapi.Session, 0, len(t.sessions))
	for _, s := range t.sessions {
		entry := s.describe(s.from)
		if entry.Connected = s.conn != nil; entry.Connected {
			entry.ReceiveBacklog, entry.SendBacklog = s.conn.sock.Backlog()
		}
		list = append(list, entry)
	}
	return list
}

func (t *term) recordClosed(s *session, c *conn, reason string, now time.Time) {
	entry := s.describe(c.from)
	entry.Closed, entry.Reason = now.UTC(), reason
	if len(t.closed) == maxClosed {
		t.closed = t.closed[1:]
	}
	t.closed = append(t.closed, entry)
}

func (s *session) describe(from origin) adminapi.Session {
	entry := adminapi.Session{
		ID: s.ID, App: s.app, Sn: s.Sn, Name: s.Name, SDK: s.SDK, Address: from.address, Via: from.via,
		Started: s.Started, LastHeartbeat: s.heartbeatSeen(),
	}
	for _, offer := range s.Services {
		entry.Services = append(entry.Services, offer.Name)
	}
	return entry
}

// heartbeatSeen returns when this leader last had a heartbeat of the session's.
func (s *session) heartbeatSeen() time.Time {
	if s.conn != nil {
		if at := s.conn.lastHeartbeat.Load(); at != 0 {
			return time.Unix(0, at).UTC()
		}
	}
	return s.lastHeartbeat
}
