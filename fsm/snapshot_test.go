package fsm

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"
)

func snapshotOf(t testing.TB, s *State) []byte {
	var out bytes.Buffer
	if err := s.Snapshot().Write(&out); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func restore(t testing.TB, snapshot []byte) *State {
	s := New()
	if err := s.Restore(bytes.NewReader(snapshot)); err != nil {
		t.Fatal(err)
	}
	return s
}

// randomCommand draws from so few names and ids that commands collide.
func randomCommand(r *rand.Rand) Command {
	name := func() string { return string(rune('a' + r.IntN(4))) }
	id := func() uint64 { return 1 + r.Uint64N(12) }
	at := noon.Add(time.Duration(r.IntN(5)) * time.Hour).In(time.FixedZone("", 3600*r.IntN(3)))
	var c Command
	switch r.IntN(9) {
	case 0, 1:
		c = put(AppSpec{Name: name(), ID: uint16(2 + r.IntN(4)), PublicKey: key(byte(r.IntN(3))), PreviousUntil: at, MayCall: []string{name()}})
	case 2:
		c.DeleteApp = &DeleteApp{Name: name()}
	case 3:
		c.NameServices = &NameServices{App: name(), Names: []string{name(), name()}}
	case 4:
		cidr := netip.PrefixFrom(netip.MustParseAddr("::ffff:192.0.2.1"), 94+r.IntN(4))
		c.PutBans = &PutBans{Add: []Ban{{App: name(), Expires: at.Add(time.Hour)}, {CIDR: cidr, Reason: "\xff<" + name()}}, Remove: []Ban{{App: name()}}}
	case 5:
		c = end(ReasonKicked, id(), id())
	default:
		c = login(id(), uint8(r.IntN(3)), []Offer{{Name: name(), ID: int16(r.IntN(2))}}[:r.IntN(2)]...)
		c.Login.Evict, c.Login.Session.AppID, c.Login.Session.Started = id(), uint16(2+r.IntN(4)), at
	}
	c.At = at
	return c
}

func TestARestoredStateGoesOnLikeTheOriginal(t *testing.T) {
	for seed := range uint64(15) {
		r := rand.New(rand.NewPCG(seed, 0))
		original, twin := newLog(t), newLog(t)
		for step := range 200 {
			c := randomCommand(r)
			_, before := original.Hash()
			held := original.Snapshot()
			_, err := original.apply(c)
			_, twinErr := twin.apply(c)
			equal(t, "the error", twinErr, err)
			if step%10 == 0 {
				// A restored hash is made from scratch, so this checks the running one.
				twin.State = restore(t, snapshotOf(t, twin.State))
				var old bytes.Buffer
				equal(t, "writing", held.Write(&old), nil)
				_, heldHash := restore(t, old.Bytes()).Hash()
				equal(t, "a snapshot taken before the command", heldHash, before)
			}
			index, hash := original.Hash()
			twinIndex, twinHash := twin.Hash()
			if index != twinIndex || hash != twinHash || err != nil && hash != before {
				t.Fatalf("seed %d, step %d: %s at %d and %s at %d, from %s with error %v", seed, step, hash, index, twinHash, twinIndex, before, err)
			}
		}
		if !bytes.Equal(snapshotOf(t, original.State), snapshotOf(t, twin.State)) {
			t.Fatalf("seed %d: the snapshots differ", seed)
		}
	}
}

func TestStatesThatDifferHaveDifferentHashes(t *testing.T) {
	seen := map[string]bool{}
	for _, c := range []Command{login(1, 0), login(2, 0), end(ReasonLogout, 1), ban(Ban{App: "a"}), {NameServices: &NameServices{App: "a", Names: []string{"s"}}}} {
		l := newLog(t, "a")
		l.must(c)
		_, hash := l.Hash()
		if seen[hash] {
			t.Errorf("%+v gives a hash that another state has", c)
		}
		seen[hash] = true
	}
}

func TestADamagedOrNewerSnapshotLeavesTheStateAlone(t *testing.T) {
	snapshot := snapshotOf(t, newLog(t, "a").State)
	newer := bytes.Clone(snapshot)
	newer[len(snapshotMagic)]++
	l := newLog(t, "b", "c")
	for _, c := range []struct {
		data []byte
		want error
	}{
		{nil, ErrDamaged}, {snapshot[:len(snapshot)-1], ErrDamaged}, {append(bytes.Clone(snapshot), 0), ErrDamaged},
		{bytes.Replace(snapshot, []byte(`"a"`), []byte(`"z"`), 1), ErrDamaged}, {newer, ErrNewerFormat},
	} {
		if err := l.Restore(bytes.NewReader(c.data)); !errors.Is(err, c.want) || l.Snapshot().Counts().Apps != 2 {
			t.Errorf("got %v and %+v, want %v", err, l.Snapshot().Counts(), c.want)
		}
	}
	equal(t, "a good snapshot", l.Restore(bytes.NewReader(snapshot)), nil)
	equal(t, "its term and epoch", []any{l.Snapshot().Term(), l.Snapshot().counters.Epoch}, []any{uint64(1), uint32(1)})
	if change, open := <-l.feed.Changes(); open {
		t.Errorf("the feed went on after a restore, with %+v", change)
	}
}

func TestANewerCommandIsNoRefusal(t *testing.T) {
	for _, data := range []string{"\x02\x01{}", "\x01\x7f{}"} {
		if _, err := New().Apply(1, 1, []byte(data)); !errors.Is(err, ErrNewerFormat) {
			t.Errorf("%q gave %v", data, err)
		}
	}
}

func FuzzRestore(f *testing.F) {
	l := newLog(f, "a")
	l.must(login(1, 0, Offer{Name: "s"}))
	l.must(ban(Ban{App: "a"}))
	f.Add(snapshotOf(f, l.State))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s := New(); s.Restore(bytes.NewReader(data)) == nil {
			restore(t, snapshotOf(t, s))
		}
	})
}

func FuzzApply(f *testing.F) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 20 {
		data, _ := Encode(randomCommand(r))
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		l := newLog(t, "a", "b")
		l.must(login(1, 1, Offer{Name: "a"}))
		_, _ = l.Apply(l.index+1, 1, data)
		_, hash := l.Hash()
		_, restored := restore(t, snapshotOf(t, l.State)).Hash()
		equal(t, "the hash", restored, hash)
	})
}
