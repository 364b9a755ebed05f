package scheduler

import (
	"strings"
	"testing"

	"github.com/soe-router/soe/fsm"
)

// keyHolder logs in as an endpoint of shop with a key of its own.
func (s *fleet) keyHolder(name string, scope Scope) *peer {
	p := s.login(fsm.Session{AppID: shop, Endpoint: name})
	p.session.SetScope(s, &scope)
	return p
}

func TestAKeyNarrowsWhatItsAppMayCall(t *testing.T) {
	s := newFleet(t, largeLimits)
	s.commit(fsm.Command{PutApps: &fsm.PutApps{Apps: []fsm.AppSpec{{Name: "shop", MayCall: []string{"billing/charge"}}}}})
	p := s.keyHolder("ann", Scope{})
	for _, c := range []struct {
		mayCall []string
		want    string
	}{
		{nil, "not_found"},
		{[]string{"*"}, "not_found"},
		{[]string{"reports", "billing/ch*"}, "not_found"},
		{[]string{}, "not_authorized"},
		{[]string{"billing/lookup", "bill"}, "not_authorized"},
	} {
		p.session.SetScope(s, &Scope{MayCall: c.mayCall})
		s.expire(s.instance()) // which gives the services their ids
		p.call("x")
		p.expect(c.want)
		p.call("x", toService(lookup)) // a key never widens
		p.expect("not_authorized")
		if allowed := p.session.Policy().Allows("billing", "charge"); allowed != (c.want == "not_found") {
			t.Errorf("with %q the policy says %v", c.mayCall, allowed)
		}
	}
}

func TestOnlyAKeyThatMayListBroadcastsToAll(t *testing.T) {
	s := newFleet(t, largeLimits)
	till, ann, bob := s.endpoint("till"), s.keyHolder("ann", Scope{}), s.keyHolder("bob", Scope{List: true})
	ann.call("all", s.toAll("*"))
	ann.expect("not_authorized")
	ann.call("one", s.toAll("till"))
	bob.call("all", s.toAll("*"))
	till.expect("one all")
}

func TestANarrowerKeyResetsTheStreamsThatItForbids(t *testing.T) {
	s := newFleet(t, largeLimits)
	till, ann, bob := s.endpoint("till"), s.keyHolder("ann", Scope{}), s.keyHolder("bob", Scope{})
	anns, bobs := testStream{ann, till, 1}, testStream{bob, till, 1}
	anns.up("a")
	bobs.up("b")
	ann.session.SetScope(s, &Scope{MayCall: []string{"billing/lookup"}})
	till.expectSegments("a b not_authorized")
	ann.expectSegments("not_authorized")

	anns.down("again")
	bobs.down("still")
	till.expectSegments("not_authorized")
	bob.expectSegments("still")
}

// untilRefused calls until the router refuses, and returns how many calls it took before.
func (p *peer) untilRefused(call func()) (taken int) {
	p.fixture.Helper()
	for call(); len(p.inbox) == 0; call() {
		taken++
	}
	p.expect("overloaded")
	return taken
}

func TestOneEndpointLeavesHalfOfItsAppsLimitsToTheOthers(t *testing.T) {
	const size, calls = 1000, 512
	for name, lower := range map[string]func(*Limits){
		"memory": func(l *Limits) { l.AppBytes = calls * (size + callOverhead) },
		"rate":   func(l *Limits) { l.AppRate = calls },
	} {
		limits := largeLimits
		lower(&limits)
		s := newFleet(t, limits)
		s.instance()
		greedy, modest := s.keyHolder("greedy", Scope{}), s.keyHolder("modest", Scope{})
		payload := strings.Repeat("x", size-50)
		if taken := greedy.untilRefused(func() { greedy.call(payload) }); taken < calls/2 || taken > calls/2+10 {
			t.Errorf("%s: one endpoint got %d of the app's %d calls", name, taken, calls)
		}
		modest.call(payload)
		modest.expect("")
	}
}

func TestOneEndpointLeavesHalfOfItsAppsStreamsToTheOthers(t *testing.T) {
	limits := largeLimits
	limits.AppStreams = 100
	s := newFleet(t, limits)
	instance, greedy, modest := s.instance(), s.keyHolder("greedy", Scope{}), s.keyHolder("modest", Scope{})
	var number uint64
	segment := func() {
		number++
		testStream{greedy, instance, number}.up("x")
	}
	taken := greedy.untilRefused(func() {
		greedy.call("open", opening)
		segment()
	})
	if taken != 50 {
		t.Errorf("one endpoint opened %d streams", taken)
	}
	for number < 151 { // as a client that sends no OPEN
		segment()
	}
	greedy.expectSegments("overloaded")
	modest.call("open", opening)
	modest.expect("")
}

func TestAFailoverResetsNoStreamOfAnEndpointThatIsOverItsShare(t *testing.T) {
	limits := largeLimits
	limits.AppStreams = 100
	s := newFleet(t, limits)
	instance, backend, ann := s.instance(), s.consumer(), s.keyHolder("ann", Scope{})
	s.failOver()
	instance, backend, ann = s.resume(instance), s.resume(backend), s.resume(ann)
	ann.session.SetScope(s, &Scope{})
	for number := range uint64(60) {
		testStream{backend, instance, number + 1}.up("x")
	}
	for number := range uint64(40) { // it may have opened these while its app had few
		testStream{ann, instance, number + 1}.up("x")
	}
	ann.expectSegments("")
	s.expire(ann)
	s.expire(backend)
	s.expectNoUsage()
}

func TestTheResultsOfAnEndpointsBroadcastsKeepToItsShare(t *testing.T) {
	limits := largeLimits
	limits.AppBytes, limits.MaxPayload = 1<<20, 1<<20
	s := newFleet(t, limits)
	tabs := []*peer{s.tab("ann"), s.tab("ann"), s.tab("ann")}
	greedy, modest := s.keyHolder("greedy", Scope{}), s.keyHolder("modest", Scope{})
	for _, tab := range tabs {
		tab.session.SetWindow(s, tab, 100)
	}
	for range 100 {
		greedy.call("", s.toAll("ann"))
	}
	for _, tab := range tabs[1:] { // the first stays silent, so the results are held
		for _, m := range tab.take() {
			m.Payload = make([]byte, 8<<10)
			tab.answer(m)
		}
	}
	if held := s.Usage().AppBytes; held > limits.AppBytes/2+shareOfBytes {
		t.Errorf("one endpoint holds %d of its app's %d bytes", held, limits.AppBytes)
	}
	modest.call("x", s.to("ann"))
	modest.expect("")
}
