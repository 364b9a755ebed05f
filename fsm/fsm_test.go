package fsm

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/names"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// A testLog feeds a state as Raft would, and remembers the last change.
type testLog struct {
	*State
	t           testing.TB
	index, term uint64
	feed        *Feed
	last        *Change
}

func newLog(t testing.TB, apps ...string) *testLog {
	l := &testLog{State: New(), t: t, term: 1}
	l.last, l.feed = l.Subscribe()
	l.must(Command{Begin: &Begin{}})
	for _, name := range apps {
		l.must(put(AppSpec{Name: name, PublicKey: key(1)}))
	}
	return l
}

func (l *testLog) apply(c Command) (Result, error) {
	if c.At.IsZero() {
		c.At = noon
	}
	data, err := Encode(c)
	if err != nil {
		return Result{}, err
	}
	l.index++
	result, err := l.Apply(l.index, l.term, data)
	for len(l.feed.Changes()) > 0 {
		l.last = <-l.feed.Changes()
	}
	return result, err
}

func (l *testLog) must(c Command) Result {
	l.t.Helper()
	result, err := l.apply(c)
	if err != nil {
		l.t.Fatal(err)
	}
	return result
}

func (l *testLog) refuses(c Command, code, text string) {
	l.t.Helper()
	_, before := l.Hash()
	_, err := l.apply(c)
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Code != code || !strings.Contains(refusal.Message, text) {
		l.t.Errorf("got %#v, want %s with %q", err, code, text)
	}
	if _, after := l.Hash(); after != before {
		l.t.Errorf("the refusal %q changed the state", text)
	}
}

func key(b byte) []byte { return bytes.Repeat([]byte{b}, 32) }

func put(specs ...AppSpec) Command { return Command{PutApps: &PutApps{Apps: specs}} }

func ban(bans ...Ban) Command { return Command{PutBans: &PutBans{Add: bans}} }

func end(reason string, ids ...uint64) Command {
	return Command{EndSessions: &EndSessions{IDs: ids, Reason: reason}}
}

// login starts a session of the first app that the test added.
func login(id uint64, sn uint8, offers ...Offer) Command {
	return Command{Login: &Login{Session: Session{ID: id, AppID: 2, Sn: sn, Token: fmt.Sprint("token-", id), Services: offers}}}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestBadCommandsAreRefusedWithTheirCauseAndChangeNothing(t *testing.T) {
	l := newLog(t, "billing")
	l.must(login(1, 1, Offer{Name: "charge", ID: 5}))
	good := AppSpec{Name: "good", PublicKey: key(1)}
	withMayCall := func(entry string) Command { return put(AppSpec{Name: "billing", MayCall: []string{entry}}) }
	for text, c := range map[string]Command{
		"is empty":             put(good, AppSpec{}),
		`the character ' '`:    put(good, AppSpec{Name: "a b"}),
		`the character 'é'`:    put(AppSpec{Name: "café"}),
		"the limit is 64":      put(AppSpec{Name: strings.Repeat("a", 65)}),
		"built in":             put(AppSpec{Name: names.ConsoleApp}),
		"needs a public_key":   put(AppSpec{Name: "new"}),
		"has 3 bytes":          put(AppSpec{Name: "new", PublicKey: []byte("abc")}),
		"needs previous_until": put(AppSpec{Name: "billing", PreviousKey: key(2)}),
		"above 32767":          put(AppSpec{Name: "new", ID: 40000}),
		"listed twice":         put(good, good),
		`entry "bill?"`:        withMayCall("bill?"),
		`entry "billing/"`:     withMayCall("billing/"),
		`entry "a/b/c"`:        withMayCall("a/b/c"),
		"cannot be removed":    {DeleteApp: &DeleteApp{Name: names.ConsoleApp}},
		"cannot be banned":     ban(Ban{App: "billing"}, Ban{App: names.ConsoleApp}),
		"either an app or":     ban(Ban{}),
		"in the past":          ban(Ban{App: "billing", Expires: noon}),
		"the year 10000":       ban(Ban{App: "billing", Expires: time.Date(9999, 12, 31, 23, 0, 0, 0, time.FixedZone("", -7200))}),
		"the ban's reason":     ban(Ban{App: "billing", Reason: strings.Repeat("a", maxReason+1)}),
		"use 1 to 32767":       login(2, 0, Offer{Name: "a", ID: -1}),
		`service name "a/b"`:   login(2, 0, Offer{Name: "a"}, Offer{Name: "a/b"}),
		"needs an id":          login(0, 0),
		"no reason to end":     end("because", 1),
		"the command is empty": {},
	} {
		l.refuses(c, CodeBadRequest, text)
	}
	for text, c := range map[string]Command{
		"already exists":       {PutApps: &PutApps{Apps: []AppSpec{{Name: "billing"}}, CreateOnly: true}},
		"cannot be changed":    put(AppSpec{Name: "billing", ID: 9}),
		`belongs to "billing"`: put(AppSpec{Name: "new", ID: 2, PublicKey: key(1)}),
		"both ask for id 9":    put(AppSpec{Name: "a", ID: 9, PublicKey: key(1)}, AppSpec{Name: "b", ID: 9, PublicKey: key(1)}),
		"has id 5, not 6":      login(2, 0, Offer{Name: "charge", ID: 6}),
		`belongs to "charge"`:  login(2, 0, Offer{Name: "other", ID: 5}),
		"in use by session 1":  login(2, 1, Offer{Name: "charge"}),
	} {
		l.refuses(c, CodeConflict, text)
	}
	l.refuses(Command{PutApps: &PutApps{Apps: []AppSpec{good}, UpdateOnly: true}}, CodeNotFound, `"good"`)
	l.refuses(Command{DeleteApp: &DeleteApp{Name: "gone"}}, CodeNotFound, `"gone"`)
}

func TestEachLimitHoldsExactly(t *testing.T) {
	l := newLog(t, "billing")
	var services []string
	for i := range MaxServices {
		services = append(services, fmt.Sprint("s", i))
	}
	l.must(Command{NameServices: &NameServices{App: "billing", Names: services}})
	l.refuses(login(1, 0, Offer{Name: "more"}), CodeLimit, "1024 service names")

	for id := range uint64(maxInstances) {
		l.must(login(id+1, 0, Offer{Name: "s1"}))
	}
	l.refuses(login(300, 0, Offer{Name: "s1"}), CodeLimit, "255 instances")
	consumer := login(300, 0)
	consumer.Login.MaxSessions = maxInstances
	l.refuses(consumer, CodeLimit, "255 sessions")
	consumer.Login.MaxSessions++
	equal(t, "a consumer's sn", l.must(consumer).Session.Sn, 0)
}

func TestAppIDsRotateAndRunOut(t *testing.T) {
	l := newLog(t, "a")
	l.must(Command{DeleteApp: &DeleteApp{Name: "a"}})
	var specs []AppSpec
	for i := range maxAppID - 1 {
		specs = append(specs, AppSpec{Name: fmt.Sprint("app", i), PublicKey: key(1)})
	}
	specs[1].ID = 3
	apps := l.must(put(specs...)).Apps
	equal(t, "ids", []uint16{apps[0].ID, apps[1].ID, apps[len(apps)-1].ID}, []uint16{4, 3, 2})
	l.refuses(put(AppSpec{Name: "more", PublicKey: key(1)}), CodeLimit, "no id is left")
}

func TestAnUpdateKeepsWhatItDoesNotName(t *testing.T) {
	l := newLog(t, "a")
	update := func(spec AppSpec) *App { spec.Name = "a"; return l.must(put(spec)).Apps[0] }
	update(AppSpec{MayCall: []string{"b/x.*", "*", "*"}})
	later := noon.Add(time.Hour)
	want := App{Name: "a", ID: 2, PublicKey: key(2), PreviousKey: key(1), PreviousUntil: later, MayCall: []string{"b/x.*", "*"}, LastDeparture: 1}
	equal(t, "a rotation", *update(AppSpec{PublicKey: key(2), PreviousUntil: later}), want)
	equal(t, "the rotation again", *update(AppSpec{PublicKey: key(2), PreviousUntil: later}), want)
	want.MayCall = nil
	equal(t, "an empty may_call", *update(AppSpec{MayCall: []string{}}), want)
	want.PublicKey, want.PreviousKey, want.PreviousUntil = key(3), nil, time.Time{}
	equal(t, "a replaced key", *update(AppSpec{PublicKey: key(3)}), want)
}

func TestALoginGetsIDsAndCanBeRepeated(t *testing.T) {
	l := newLog(t, "billing")
	first := l.must(login(1, 0, Offer{Name: "a"}, Offer{Name: "b", ID: 1, Idempotent: true})).Session
	equal(t, "offers", first.Services, []Offer{{"a", 2, false}, {"b", 1, true}})
	equal(t, "the app's services", l.last.Apps[0].Services, []Service{{"a", 2}, {"b", 1}})

	again := login(9, 0)
	again.Login.Session.Token = first.Token
	equal(t, "the same token", l.must(again).Session, first)

	equal(t, "the next sn", l.must(login(2, 0, Offer{Name: "a"})).Session.Sn, 2)
	l.must(end(ReasonLogout, 1))
	equal(t, "the freed sn", l.must(login(3, 0, Offer{Name: "a"})).Session.Sn, 1)
}

func TestOnlyADepartureWithServicesBeginsAnEpoch(t *testing.T) {
	l := newLog(t, "billing")
	l.must(login(1, 0))
	l.must(login(2, 7, Offer{Name: "a"}))
	equal(t, "ended", l.must(end(ReasonExpired, 1, 1, 99)).Ended, 1)
	equal(t, "the epoch after a consumer", l.last.Epoch, 1)

	evict := login(3, 7, Offer{Name: "b"})
	evict.Login.Evict, evict.Login.MaxSessions = 2, 1
	l.must(evict)
	c := l.last
	equal(t, "an eviction", []any{c.Epoch, c.Apps[0].LastDeparture, len(c.Apps[0].Services), c.Ended[0].Session.ID, c.Ended[0].Reason, c.Started[0].Sn},
		[]any{uint32(2), uint32(2), 2, uint64(2), ReasonExpired, uint8(7)})

	l.must(Command{DeleteApp: &DeleteApp{Name: "billing"}})
	equal(t, "a removal", []any{l.last.Epoch, l.last.Ended[0].Reason, l.last.RemovedApps[0].Name}, []any{uint32(3), ReasonRevoked, "billing"})
	equal(t, "a new app's departure", l.must(put(AppSpec{Name: "billing", PublicKey: key(1)})).Apps[0].LastDeparture, 3)
}

func TestALeaveCountsOnlyForItsUnconfirmedCallersWhileTheyAreFew(t *testing.T) {
	l := newLog(t, "billing")
	l.must(Command{RaiseLevel: &RaiseLevel{To: Level1}})
	var callers []uint64
	for id := range uint64(MaxUnconfirmed + 1) {
		callers = append(callers, l.must(login(100+id, 0)).Session.ID)
	}
	leave := func(unconfirmed ...uint64) []any {
		l.must(login(1, 0, Offer{Name: "a"}))
		l.must(Command{Leave: &Leave{ID: 1, Unconfirmed: unconfirmed}})
		return []any{l.last.Apps[0].LastDeparture, l.last.Apps[0].Unconfirmed}
	}
	type epochs = map[uint64]uint32
	equal(t, "with none", leave(), []any{uint32(1), epochs(nil)})
	equal(t, "with two", leave(100, 101), []any{uint32(1), epochs{100: 3, 101: 3}})
	l.must(end(ReasonLogout, 100))
	equal(t, "after one has ended", leave(102), []any{uint32(1), epochs{101: 3, 102: 4}})
	equal(t, "with a list that was cut short", leave(callers...), []any{uint32(5), epochs(nil)})
	l.must(login(100, 0))
	leave(100)
	equal(t, "with too many in all", leave(callers[1:]...), []any{uint32(7), epochs(nil)})
	equal(t, "a repeat", l.must(Command{Leave: &Leave{ID: 1}}).Ended, 0)
}

func TestACommandOfAnotherTermIsRefused(t *testing.T) {
	l := newLog(t, "billing")
	inTerm := func(term uint64) Command { c := login(term, 0); c.Term = term; return c }
	l.term = 2
	l.refuses(inTerm(1), CodeUnavailable, "leader changed")
	l.refuses(inTerm(2), CodeUnavailable, "leader changed")
	l.must(Command{Begin: &Begin{}})
	equal(t, "the announced term", l.last.State.Term(), 2)
	l.must(inTerm(2))
}

func TestBansAreNormalizedReplacedAndDropped(t *testing.T) {
	l := newLog(t)
	cidr := netip.MustParsePrefix
	l.must(ban(Ban{CIDR: cidr("::ffff:192.0.2.9/120")}, Ban{App: "a", Expires: noon.Add(time.Minute)}))
	equal(t, "the same range again", l.must(ban(Ban{CIDR: cidr("192.0.2.77/24"), Reason: "abuse"})).Bans,
		[]Ban{{CIDR: cidr("192.0.2.0/24"), Reason: "abuse"}, {App: "a", Expires: noon.Add(time.Minute)}})
	equal(t, "the state's list", l.Snapshot().Bans(), l.last.State.Bans())
	l.must(Command{At: noon.Add(time.Hour), PutBans: &PutBans{Remove: []Ban{{CIDR: cidr("192.0.2.1/24")}, {App: "never-banned"}}}})
	equal(t, "the last change", l.last, &Change{Epoch: 1, BansChanged: true, State: l.Snapshot()})
	equal(t, "the list that is left", l.last.State.Bans(), nil)
}

func TestTheAuditKeepsTheNewestAdminChangesAndNoKey(t *testing.T) {
	l := newLog(t, "billing")
	rotate := put(AppSpec{Name: "billing", PublicKey: key('k')})
	rotate.By = "console"
	l.must(rotate)
	l.must(rotate)
	l.must(login(1, 0))
	l.must(login(2, 0))
	l.must(end(ReasonLogout, 1))
	l.must(end(ReasonKicked, 2))
	l.must(ban(Ban{App: "billing", Reason: "abuse"}))
	equal(t, "the audit", l.Snapshot().Audit()[1:], []AuditEntry{
		{3, noon, "console", "app.update", "billing", "new key"},
		{8, noon, "", "session.kick", "billing", "session 2"},
		{9, noon, "", "ban.add", "billing", "abuse"},
	})

	for i := range maxAudit {
		l.must(Command{Note: &Note{Action: "note", Target: fmt.Sprint(i)}})
	}
	audit := l.Snapshot().Audit()
	equal(t, "a full audit", []any{len(audit), audit[0].Target}, []any{maxAudit, "0"})
	_, hash := l.Hash()
	_, restored := restore(t, snapshotOf(t, l.State)).Hash()
	equal(t, "the hash", restored, hash)
}

func BenchmarkLoginAmong20000Sessions(b *testing.B) {
	l := newLog(b, "billing")
	id := uint64(1)
	for ; id <= 20000; id++ {
		l.must(login(id, 0))
	}
	for ; b.Loop(); id++ {
		l.must(login(id, 0))
		l.must(end(ReasonLogout, id))
	}
}
