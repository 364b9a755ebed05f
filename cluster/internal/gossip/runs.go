package gossip

import (
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
)

// The states of a member.
const (
	Alive = "alive"
	// Left means that the member announced that it was stopping.
	Left = "left"
	// Failed means that it went silent, or has not been heard of at all.
	Failed = "failed"
)

// maxRuns bounds the ended runs that are remembered, since non-voters come and go under new names.
const maxRuns = 4 * membership.Max

// A run is one member from a start to a stop.
type run struct {
	name    string // from runName
	address string // of its gossip port
	id      raft.ServerID
	profile Profile
	state   string
}

// runName returns a run's name in memberlist. Each run has its own, so that
// memberlist never takes a node that restarts on a new address for an impostor.
func runName(id raft.ServerID, runID string) string { return string(id) + "#" + runID }

// A runTable is what gossip has told of the members. It is memberlist's
// EventDelegate, whose methods are called under memberlist's lock.
type runTable struct {
	// onChange is called after each event, with mu held.
	onChange func()

	mu   sync.Mutex // guards runs and what they point to
	runs []*run     // the most recently joined last
}

// describe returns a member's newest live run, or else its newest.
func (t *runTable) describe(id raft.ServerID) (profile Profile, state string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state = Failed
	for _, r := range t.runs {
		if r.id == id && (r.state == Alive || state != Alive) {
			profile, state = r.profile, r.state
		}
	}
	return profile, state
}

func (t *runTable) alive() (addresses []memberlist.Address) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.runs {
		if r.state == Alive {
			addresses = append(addresses, memberlist.Address{Addr: r.address, Name: r.name})
		}
	}
	return addresses
}

func (t *runTable) update(name string, change func(*run)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.runs {
		if r.name == name {
			change(r)
		}
	}
	t.onChange()
}

// NotifyJoin adds a run, and forgets the ended runs of nodes with the same name.
func (t *runTable) NotifyJoin(node *memberlist.Node) {
	id, _, _ := strings.Cut(node.Name, "#")
	joined := &run{name: node.Name, address: node.Address(), id: raft.ServerID(id), profile: decodeProfile(node.Meta), state: Alive}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.runs = slices.DeleteFunc(t.runs, func(r *run) bool {
		return r.name == joined.name || membership.Name(r.id) == membership.Name(joined.id) && r.state != Alive
	})
	if len(t.runs) >= maxRuns {
		if oldest := slices.IndexFunc(t.runs, func(r *run) bool { return r.state != Alive }); oldest >= 0 {
			t.runs = slices.Delete(t.runs, oldest, oldest+1)
		}
	}
	t.runs = append(t.runs, joined)
	t.onChange()
}

func (t *runTable) NotifyUpdate(node *memberlist.Node) {
	t.update(node.Name, func(r *run) { r.profile = decodeProfile(node.Meta) })
}

// NotifyLeave marks a run as failed, unless it has announced that it left.
func (t *runTable) NotifyLeave(node *memberlist.Node) {
	t.update(node.Name, func(r *run) {
		if r.state == Alive {
			r.state = Failed
		}
	})
}
