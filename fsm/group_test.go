package fsm

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestAGroupWaitsForItsLevelAndHoldsOnlyLoginsAndLogouts(t *testing.T) {
	newLog(t, "till").refuses(Command{Group: []Command{login(1, 0)}}, CodeBadRequest, "empty")
	l := newEndpointLog(t)
	l.refuses(Command{Group: make([]Command, MaxGroup+1)}, CodeLimit, "1001 commands")
	outcomes := l.must(Command{Group: []Command{login(1, 0), end(ReasonKicked, 1), ban(Ban{App: "till"})}}).Group
	equal(t, "refusals", []bool{outcomes[0].Refusal != nil, outcomes[1].Refusal != nil, outcomes[2].Refusal != nil}, []bool{false, true, true})
}

func TestAGroupDoesWhatItsCommandsDoAlone(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	alone, grouped := newEndpointLog(t), newEndpointLog(t)
	followed, id := map[uint64]bool{}, uint64(10) // the sessions, as a subscriber knows them
	for range 100 {
		var group []Command
		for range 1 + random.IntN(8) {
			id++
			name, earlier := fmt.Sprint("e", random.IntN(4)), id-uint64(random.IntN(8))
			choices := []Command{
				loginAs(name, id), loginAs(name, id, several), loginAs(name, id, callOnly), loginAs("no name", id), loginAs(name, earlier),
				login(id, 0), end(ReasonLogout, earlier), {Leave: &Leave{ID: earlier, Unconfirmed: []uint64{id - 1}}},
			}
			group = append(group, choices[random.IntN(len(choices))])
		}
		for i, got := range grouped.must(Command{Group: group}).Group {
			result, err := alone.apply(group[i])
			equal(t, "outcome", got, Outcome{result.Session, err})
		}
		_, want := alone.Hash()
		_, got := grouped.Hash()
		equal(t, "hash", got, want)

		for _, ending := range grouped.last.Ended {
			equal(t, "the session that ended was known", followed[ending.Session.ID], true)
			delete(followed, ending.Session.ID)
		}
		for _, session := range grouped.last.Started {
			followed[session.ID] = true
		}
		equal(t, "sessions", len(followed), grouped.Snapshot().Counts().Sessions)
	}
}
