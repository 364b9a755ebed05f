package presence

import (
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/socket"
)

const (
	// answerSpacing is how long an app's changes are left to gather, for each watcher that
	// was just answered. So a crowd of watchers gets fewer and larger answers.
	answerSpacing = 100 * time.Microsecond
	// An answer fits the smallest frame that can be configured.
	maxAnswerBytes, maxAnswerChanges = wire.MaxOverhead / 2, 1000
)

// A Watcher is a connection that sends WATCH requests.
type Watcher interface {
	// AnswerWatch takes the JSON of the answer, which it must not change, or else an error.
	AnswerWatch(b *socket.Batch, w *Watch, answer []byte, err error)
}

// A Watch is one WATCH request.
type Watch struct {
	Watcher   Watcher
	MessageID uint32
	App       *fsm.App
	After     uint64

	node    list.Node[Watch] // in a list of its appWatches
	timeout deadline.Entry[Watch]
}

// appWatches are the watches of one app.
type appWatches struct {
	// current has those that are at the revision. added has those that no Step has seen.
	current, added list.List[Watch]
	revision       uint64
	pausedUntil    time.Duration
}

// A Hub holds the unanswered watches of one term. A watch has no goroutine, and costs
// nothing until its app's presence changes. Times are durations since any fixed moment.
type Hub struct {
	wake chan struct{}

	mu        sync.Mutex // guards the fields below, and the watches
	byApp     map[uint16]*appWatches
	due       map[uint16]bool // the apps with a change or a watch that no Step has seen
	byWatcher map[Watcher][]*Watch
	timeouts  deadline.Heap[Watch]
}

// NewHub returns a hub without watches.
func NewHub() *Hub {
	return &Hub{
		wake: make(chan struct{}, 1), byApp: map[uint16]*appWatches{}, due: map[uint16]bool{}, byWatcher: map[Watcher][]*Watch{},
	}
}

// Wake signals that Step has work before the time that it last returned.
func (h *Hub) Wake() <-chan struct{} { return h.wake }

// Add holds a watch until there are changes for it, or until the timeout. It fails if the
// watcher has limit of them already.
func (h *Hub) Add(w *Watch, timeout time.Duration, limit int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.byWatcher[w.Watcher]) >= limit {
		return wire.Errorf(wire.CodeOverloaded, "the connection has %d watches unanswered", limit)
	}
	if h.byApp[w.App.ID] == nil {
		h.byApp[w.App.ID] = new(appWatches)
	}
	h.byApp[w.App.ID].added.PushBack(&w.node, w)
	h.byWatcher[w.Watcher] = append(h.byWatcher[w.Watcher], w)
	h.timeouts.Set(&w.timeout, w, timeout)
	h.markDue(w.App.ID)
	return nil
}

// Drop forgets the watches of a connection that has closed.
func (h *Hub) Drop(watcher Watcher) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range slices.Clone(h.byWatcher[watcher]) {
		h.remove(w)
	}
}

// Follow notes the apps whose presence a change may have touched. It must be called
// once the state that Step reads has the change.
func (h *Hub) Follow(change *fsm.Change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timeouts.Len() == 0 {
		return
	}
	note := func(app uint16) {
		if a := h.byApp[app]; a != nil && a.current.Len() > 0 && a.revision != change.State.PresenceRevision(app) {
			h.markDue(app)
		}
	}
	for _, session := range change.Started {
		note(session.AppID)
	}
	for _, ending := range change.Ended {
		note(ending.Session.AppID)
	}
	for _, app := range change.RemovedApps {
		note(app.ID)
	}
}

// markDue has the next Step look at the app. The caller holds h.mu.
func (h *Hub) markDue(app uint16) {
	h.due[app] = true
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// remove takes a watch out of the hub. The caller holds h.mu.
func (h *Hub) remove(w *Watch) {
	w.node.Remove()
	h.timeouts.Remove(&w.timeout)
	if rest := slices.DeleteFunc(h.byWatcher[w.Watcher], func(other *Watch) bool { return other == w }); len(rest) > 0 {
		h.byWatcher[w.Watcher] = rest
	} else {
		delete(h.byWatcher, w.Watcher)
	}
}

// Step answers the watches that have changes or have timed out. It returns when it must
// next be called, which may be deadline.Never. Only one goroutine may call it.
func (h *Hub) Step(b *socket.Batch, latest func() *fsm.Snapshot, now time.Duration) (next time.Duration) {
	state, ready, next := h.takeReady(latest, now)
	type question struct {
		app   *fsm.App
		after uint64
	}
	answers := map[question][]byte{} // most watchers of an app are at the same revision
	for _, w := range ready {
		var err error
		q := question{state.App(w.App.Name), w.After}
		if answers[q] == nil {
			answers[q], err = changesAfter(state, w)
		}
		w.Watcher.AnswerWatch(b, w, answers[q], err)
	}
	return next
}

// takeReady removes the watches that can be answered. It reads the state under the lock,
// so that Follow sees every watch that is left waiting at an older state than its own.
func (h *Hub) takeReady(latest func() *fsm.Snapshot, now time.Duration) (state *fsm.Snapshot, ready []*Watch, next time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	state, next = latest(), deadline.Never
	for id := range h.due {
		a := h.byApp[id]
		if now < a.pausedUntil {
			next = min(next, a.pausedUntil)
			continue
		}
		delete(h.due, id)
		if revision := state.PresenceRevision(id); revision != a.revision {
			a.revision = revision
			a.added.TakeAll(&a.current)
		}
		a.pausedUntil = now
		for a.added.Len() > 0 {
			w := a.added.PopFront()
			if w.After == a.revision {
				a.current.PushBack(&w.node, w)
				continue
			}
			h.remove(w)
			ready = append(ready, w)
			a.pausedUntil += answerSpacing
		}
	}
	for w := h.timeouts.Due(now); w != nil; w = h.timeouts.Due(now) {
		h.remove(w)
		ready = append(ready, w)
	}
	return state, ready, min(next, h.timeouts.Next())
}

// changesAfter returns the JSON of the answer to a watch.
func changesAfter(state *fsm.Snapshot, w *Watch) ([]byte, error) {
	app := state.App(w.App.Name)
	if app == nil {
		return nil, wire.Errorf(wire.CodeNotFound, "app %q was removed", w.App.Name)
	}
	changes, complete := state.PresenceChanges(app.ID, w.After)
	if !complete {
		return nil, wire.Errorf(wire.CodeRevisionGone, "the changes of app %q after revision %d are not kept; list its endpoints again", app.Name, w.After)
	}
	found := []wire.Presence{}
	for c := range changes {
		found = append(found, wire.Presence{Name: c.Name, Online: c.Online, Since: c.At, Revision: c.Revision})
		if len(found) == maxAnswerChanges {
			break
		}
	}
	return json.Marshal(wire.PresenceChanges{Changes: body.Fit(found, maxAnswerBytes)})
}
