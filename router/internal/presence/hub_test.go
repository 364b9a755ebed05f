package presence

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/socket"
)

// A fleet is a state with the app "till", and a hub that follows it.
type fleet struct {
	t     *testing.T
	state *fsm.State
	feed  *fsm.Feed
	hub   *Hub
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{t: t, state: fsm.New(), hub: NewHub()}
	_, f.feed = f.state.Subscribe()
	f.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.Level1}})
	f.commit(fsm.Command{PutApps: &fsm.PutApps{Apps: []fsm.AppSpec{{Name: "till", PublicKey: make([]byte, 32)}}}})
	return f
}

func (f *fleet) commit(c fsm.Command) {
	data, _ := fsm.Encode(c)
	if _, err := f.state.Apply(f.state.Snapshot().Index()+1, 1, data); err != nil {
		f.t.Fatal(err)
	}
	f.hub.Follow(<-f.feed.Changes())
}

func (f *fleet) app() *fsm.App { return f.state.Snapshot().App("till") }

func (f *fleet) logIn(name string) {
	session := fsm.Session{ID: f.state.Snapshot().Index(), AppID: f.app().ID, Endpoint: name, Token: "token"}
	f.commit(fsm.Command{Login: &fsm.Login{Session: session}})
}

func (f *fleet) watch(w Watcher, after uint64) {
	if err := f.hub.Add(&Watch{Watcher: w, App: f.app(), After: after}, time.Minute, 1000); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) step(now time.Duration) time.Duration { return f.hub.Step(nil, f.state.Snapshot, now) }

// A recorder keeps the number of changes in each answer.
type recorder struct {
	sizes []int
}

func (r *recorder) AnswerWatch(_ *socket.Batch, _ *Watch, answer []byte, _ error) {
	var decoded wire.PresenceChanges
	_ = json.Unmarshal(answer, &decoded)
	r.sizes = append(r.sizes, len(decoded.Changes))
}

func TestChangesGatherAfterACrowdOfWatchersHasBeenAnswered(t *testing.T) {
	f, crowd, late := newFleet(t), new(recorder), new(recorder)
	for range 1000 {
		f.watch(crowd, 0)
	}
	if next := f.step(0); next != time.Minute || len(crowd.sizes) > 0 {
		t.Fatalf("with no change, %d were answered and the next step is at %v", len(crowd.sizes), next)
	}
	f.logIn("a")
	f.step(time.Second)

	f.watch(late, 1)
	f.logIn("b")
	resumeAt := f.step(time.Second + time.Millisecond)
	f.logIn("c")
	next := f.step(resumeAt)
	if len(crowd.sizes) != 1000 || resumeAt != 1100*time.Millisecond || fmt.Sprint(late.sizes) != "[2]" || next != deadline.Never {
		t.Errorf("got %d answers, a pause until %v, then %v, and a next step at %v", len(crowd.sizes), resumeAt, late.sizes, next)
	}
}

func TestTheWatchesOfAClosedConnectionAreForgotten(t *testing.T) {
	f, closed := newFleet(t), new(recorder)
	f.watch(closed, 0)
	f.step(0)
	f.watch(closed, 0)
	f.hub.Drop(closed)
	f.logIn("a")
	if next := f.step(time.Hour); next != deadline.Never || len(closed.sizes)+len(f.hub.byWatcher) > 0 {
		t.Errorf("got the answers %v, with %d watchers left", closed.sizes, len(f.hub.byWatcher))
	}
}

func TestLongNamesMakeShorterPagesAndAnswers(t *testing.T) {
	const endpoints = 100
	f, watcher := newFleet(t), new(recorder)
	for i := range endpoints {
		f.logIn(fmt.Sprint(strings.Repeat("<", 250), i)) // JSON takes six bytes for each
	}
	f.watch(watcher, 0)
	f.step(0)
	if len(watcher.sizes) != 1 || watcher.sizes[0] == 0 || watcher.sizes[0] > maxAnswerBytes/1500 {
		t.Errorf("got the answers %v", watcher.sizes)
	}

	listed, pages := 0, 0
	for q, more := (wire.PresenceQuery{}), true; more; more = q.After != "" {
		page, err := Query(f.state.Snapshot(), f.app().ID, q, 16<<10)
		if err != nil {
			t.Fatal(err)
		}
		listed, pages, q.After = listed+len(page.Endpoints), pages+1, page.After
	}
	if listed != endpoints || pages != 10 {
		t.Errorf("got %d endpoints on %d pages", listed, pages)
	}
}
