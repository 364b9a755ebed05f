package backup

import (
	"fmt"
	"testing"

	"github.com/soe-router/soe/fsm"
)

func TestARestoreEndsAFleetInPartsAndKeepsWhenEachWasSeen(t *testing.T) {
	const app, fleet = 2, sessionsPerCommand + 1
	state := fsm.New()
	commit := func(cmd fsm.Command) {
		data, err := fsm.Encode(cmd)
		if err == nil {
			_, err = state.Apply(state.Snapshot().Index()+1, 1, data)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.Level1}})
	commit(fsm.Command{PutApps: &fsm.PutApps{Apps: []fsm.AppSpec{{Name: "till", ID: app, PublicKey: make([]byte, 32)}}}})
	for id := range uint64(fleet) {
		name := fmt.Sprint("shop-", id)
		commit(fsm.Command{Login: &fsm.Login{Session: fsm.Session{ID: id + 1, AppID: app, Endpoint: name, Token: name}}})
	}

	before := state.Snapshot().Index()
	if err := endSessions(state, &fsm.Note{Action: "cluster.restore"}); err != nil {
		t.Fatal(err)
	}
	after := state.Snapshot()
	if _, offline := after.EndpointCounts(app); offline != fleet || after.Index()-before != 3 {
		t.Errorf("%d endpoints are offline after %d commands, want %d after two and the note", offline, after.Index()-before, fleet)
	}
	for e := range after.Endpoints(app, "") {
		if e.Since.IsZero() {
			t.Fatalf("%s was never seen", e.Name)
		}
	}
}
