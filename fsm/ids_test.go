package fsm

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func remove(name string) Command { return Command{DeleteApp: &DeleteApp{Name: name}} }

func nameServices(app string, names ...string) Command {
	return Command{NameServices: &NameServices{App: app, Names: names}}
}

func numberedNames(prefix string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

// freeAll asks to free every service of the app with id 2.
func (l *testLog) freeAll() {
	free := &FreeServices{App: 2}
	for _, service := range l.Snapshot().AppByID(2).Services {
		free.IDs = append(free.IDs, service.ID)
	}
	l.must(Command{FreeServices: free})
}

func TestAPairOfIDsNeverStandsForASecondPairOfNames(t *testing.T) {
	l, random := newLog(t), rand.New(rand.NewPCG(1, 2))
	l.must(raise(Level1))
	meanings := map[[2]int]string{}
	for step := range uint64(3000) {
		name, service := fmt.Sprint("app", random.IntN(3)), fmt.Sprint("s", random.IntN(6))
		// Many of these are refused, which is as good a step as any.
		_, _ = l.apply([]Command{
			put(AppSpec{Name: name, ID: uint16(2 + random.IntN(2)), PublicKey: key(1)}),
			remove(name),
			nameServices(name, service),
			login(step+1, 0, Offer{Name: service, ID: int16(random.IntN(2) * random.IntN(300))}),
			end(ReasonLogout, step-random.Uint64N(8)),
			{FreeServices: &FreeServices{App: 2, IDs: []int16{int16(random.IntN(200)), int16(random.IntN(200))}}},
		}[random.IntN(6)])
		for app := range l.Snapshot().Apps() {
			for _, s := range app.Services {
				ids, names := [2]int{int(app.ID), int(s.ID)}, app.Name+"/"+s.Name
				if before := meanings[ids]; before != "" && before != names {
					t.Fatalf("the ids %v stood for %s, and now for %s", ids, before, names)
				}
				meanings[ids] = names
			}
		}
		if step%100 == 0 {
			l.restored()
		}
	}
	if len(meanings) < 50 {
		t.Errorf("only %d ids were given out", len(meanings))
	}
}

func TestAnAppIDThatWrapsBringsNoServiceIDBack(t *testing.T) {
	l := newLog(t, "billing")
	l.must(raise(Level1))
	l.must(nameServices("billing", "charge"))
	l.must(remove("billing"))
	wrapping := l.Snapshot().clone()
	wrapping.counters.LastAppID = maxAppID
	l.current.Store(wrapping)

	l.must(put(AppSpec{Name: "mail", PublicKey: key(1)}))
	mail := l.must(nameServices("mail", "send")).Apps[0]
	equal(t, "the ids", []int{int(mail.ID), int(mail.Services[0].ID)}, []int{2, 2})
	l.refuses(login(1, 0, Offer{Name: "pinned", ID: 1}), CodeConflict, "cached")
}

func TestLevel0ForgetsARemovedAppAsTheFirstReleaseDoes(t *testing.T) {
	l := newLog(t, "billing")
	l.must(nameServices("billing", "charge"))
	l.refuses(Command{FreeServices: &FreeServices{App: 2, IDs: []int16{1}}}, CodeBadRequest, "empty")
	l.must(remove("billing"))
	app := l.must(put(AppSpec{Name: "billing", ID: 2, PublicKey: key(1)})).Apps[0]
	equal(t, "the app", *app, App{Name: "billing", ID: 2, PublicKey: key(1), LastDeparture: app.LastDeparture})
}

func TestCallersCannotUseUpAProvidersNamesOrIDs(t *testing.T) {
	l := newLog(t, "billing")
	l.must(raise(Level1))
	for round := range maxCallerIDs/MaxServices - 1 {
		l.must(nameServices("billing", numberedNames(fmt.Sprint(round, "-"), MaxServices)...))
		l.refuses(nameServices("billing", "more"), CodeLimit, "no instance provides")
		l.freeAll()
	}
	l.must(nameServices("billing", numberedNames("typo", MaxServices)...))

	var offers []Offer
	for _, name := range numberedNames("real", MaxServices) {
		offers = append(offers, Offer{Name: name})
	}
	l.must(login(1, 0, offers...))
	l.refuses(login(2, 0, Offer{Name: "more"}), CodeLimit, "1024 service names")
	l.freeAll()
	equal(t, "the names that are left", len(l.Snapshot().App("billing").Services), MaxServices)
	l.refuses(nameServices("billing", "more"), CodeLimit, "only its providers")
}

func TestLevel0RefusesOnlyNewNamesOfAnAppThatIsOverTheLimit(t *testing.T) {
	l := newLog(t, "billing")
	l.must(raise(Level1))
	l.must(nameServices("billing", numberedNames("s", MaxServices)...))
	l.must(login(1, 0, Offer{Name: "charge"}))
	// The first release drops the level when it restores a backup.
	restored := l.Snapshot().clone()
	restored.counters.Level = Level0
	l.current.Store(restored)

	l.must(login(2, 0))
	l.must(login(3, 0, Offer{Name: "charge"}))
	l.must(nameServices("billing", "charge"))
	l.refuses(login(4, 0, Offer{Name: "more"}), CodeLimit, "1024 service names")
	l.refuses(nameServices("billing", "more"), CodeLimit, "1024 service names")
}
