package admin

import (
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
)

const (
	// maxExamined bounds the endpoints that one page passes over.
	maxExamined = 200_000
	// mailNamesPerRead is how many names are read at once, under the mailboxes' lock.
	mailNamesPerRead = 500
)

// CountEndpoints fills in the counts of an app's endpoints.
func CountEndpoints(stats *adminapi.Stats, state *fsm.Snapshot, app uint16) {
	stats.Endpoints, stats.OfflineEndpoints = state.EndpointCounts(app)
}

func (r *request) kickEndpoint(q adminapi.Name) (any, error) {
	endpoint, name := names.SplitAddress(q.Name)
	if endpoint == "" {
		return nil, wire.Errorf(wire.CodeBadRequest, "%s is not an endpoint's address, which is NAME@APP", excerpt.Quote(q.Name))
	}
	state, err := r.verifiedState()
	if err != nil {
		return nil, err
	}
	app, err := findApp(state, name)
	if err != nil {
		return nil, err
	}
	var ids []uint64
	for session := range state.NamedSessions(app.ID, endpoint) {
		ids = append(ids, session.ID)
	}
	if len(ids) == 0 {
		return nil, wire.Errorf(wire.CodeNotFound, "endpoint %s has no session", excerpt.Quote(q.Name))
	}
	_, err = r.commitAudited(fsm.Command{EndSessions: &fsm.EndSessions{IDs: ids, Reason: fsm.ReasonKicked}})
	return nil, err
}

// getEndpoints needs no quorum, like getSessions.
func (r *request) getEndpoints(q adminapi.EndpointQuery) (any, error) {
	size, err := pageSize(q.Limit)
	if err != nil {
		return nil, err
	}
	if !slices.Contains([]string{"", adminapi.EndpointOnline, adminapi.EndpointOffline}, q.State) {
		return nil, wire.Errorf(wire.CodeBadRequest, `the state %s is neither "online" nor "offline"`, excerpt.Quote(q.State))
	}
	afterName, afterApp := names.SplitAddress(q.After)
	if q.After != "" && afterName == "" {
		return nil, errBadCursor(q.After)
	}
	state := r.Leader.State()
	apps := state.Apps()
	if q.App != "" {
		app, err := findApp(state, q.App)
		if err != nil {
			return nil, err
		}
		apps = slices.Values([]*fsm.App{app})
	}

	l := endpointListing{request: r, state: state, size: size, wantedState: q.State, search: strings.ToLower(q.Search)}
	l.page.Endpoints = []adminapi.Endpoint{}
	r.RunListing(func() {
		for app := range apps {
			online, offline := state.EndpointCounts(app.ID)
			l.page.Online += online
			l.page.Offline += offline
			if app.Name == afterApp {
				l.addApp(app, afterName)
			} else if app.Name > afterApp {
				l.addApp(app, "")
			}
		}
		if fitting := body.Fit(l.page.Endpoints, r.client.Room.Page); len(fitting) < len(l.page.Endpoints) {
			last := fitting[len(fitting)-1]
			l.page.Endpoints, l.page.After = fitting, names.JoinAddress(last.Name, last.App)
		}
	})
	return l.page, l.err
}

// An endpointListing is one page of endpoints in the making.
type endpointListing struct {
	*request
	state               *fsm.Snapshot
	size                int
	wantedState, search string

	page     adminapi.EndpointPage
	err      error
	examined int
	// These name the last endpoint that was examined.
	lastName, lastApp string
}

// addApp adds those of the app's endpoints that follow a name and match, until the page is full.
func (l *endpointListing) addApp(app *fsm.App, after string) {
	if l.page.After != "" {
		return
	}
	for e := range l.endpoints(app.ID, after) {
		wanted := l.matches(app, e)
		if wanted && len(l.page.Endpoints) == l.size || l.examined == maxExamined {
			l.page.After = names.JoinAddress(l.lastName, l.lastApp)
			return
		}
		if wanted {
			l.page.Endpoints = append(l.page.Endpoints, l.describe(app, e))
		}
		l.examined++
		l.lastName, l.lastApp = e.Name, app.Name
	}
}

func (l *endpointListing) matches(app *fsm.App, e *fsm.Endpoint) bool {
	return (l.wantedState == "" || e.Online() == (l.wantedState == adminapi.EndpointOnline)) &&
		(l.search == "" || strings.Contains(strings.ToLower(names.JoinAddress(e.Name, app.Name)), l.search))
}

// endpoints yields the app's endpoints that follow a name, in order. Among them it puts
// empty records for the names that have messages and have never logged in.
func (l *endpointListing) endpoints(app uint16, after string) iter.Seq[*fsm.Endpoint] {
	return func(yield func(*fsm.Endpoint) bool) {
		nextWithMail, stop := iter.Pull(l.namesWithMail(app, after))
		defer stop()
		name, more := nextWithMail()
		for e := range l.state.Endpoints(app, after+"\x00") {
			for ; more && name <= e.Name; name, more = nextWithMail() {
				if name != e.Name && !yield(&fsm.Endpoint{Name: name}) {
					return
				}
			}
			if !yield(e) {
				return
			}
		}
		for more && yield(&fsm.Endpoint{Name: name}) {
			name, more = nextWithMail()
		}
	}
}

// namesWithMail yields the names that follow after and have messages, in order. It ends
// early if it sets l.err.
func (l *endpointListing) namesWithMail(app uint16, after string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for l.wantedState != adminapi.EndpointOnline && l.err == nil {
			var found []string
			found, l.err = l.Mail.EndpointsWithMessages(app, after, mailNamesPerRead)
			for _, after = range found {
				if !yield(after) {
					return
				}
			}
			if len(found) < mailNamesPerRead {
				return
			}
		}
	}
}

func (l *endpointListing) describe(app *fsm.App, e *fsm.Endpoint) adminapi.Endpoint {
	entry := adminapi.Endpoint{App: app.Name, Name: e.Name, State: adminapi.EndpointOffline, LastSeen: e.Since}
	if e.Online() {
		entry.State, entry.Sessions, entry.Since = adminapi.EndpointReconnecting, len(e.Sessions), e.Since
		l.Leader.DescribeSessions(&entry, e.Sessions)
	}
	backlog, _ := l.Mail.DescribeEndpoint(app.ID, e.Name) // damage stops the node
	entry.Waiting, entry.Parked = backlog.Messages-backlog.Parked, backlog.Parked
	entry.Banned = l.Leader.Bans().Match(names.JoinAddress(e.Name, app.Name), "", time.Now()) != nil
	return entry
}

// largeFleet is the most sessions of endpoints that the removal of an app ends by itself.
const largeFleet = 1000

// endLargeFleet ends the sessions of an app's endpoints ahead of its removal, if they are
// many. One command that ended them all would hold up every login for seconds.
func (r *request) endLargeFleet(name string) (ended bool, err error) {
	state := r.Leader.State()
	app := state.App(name)
	if app == nil {
		return false, nil
	}
	var ids []uint64
	for s := range state.AppSessions(app.ID) {
		if s.Endpoint != "" {
			ids = append(ids, s.ID)
		}
	}
	if len(ids) <= largeFleet {
		return false, nil
	}
	return true, r.Leader.EndSessions(ids, fsm.ReasonRevoked)
}
