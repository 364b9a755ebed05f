package fsm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"
)

func TestAGroupWaitsForItsLevelAndHoldsOnlyLoginsAndLogouts(t *testing.T) {
	newLog(t, "till").refuses(Command{Group: []Command{login(1, 0)}}, CodeBadRequest, "empty")
	l := newEndpointLog(t)
	l.refuses(Command{Group: make([]Command, MaxGroup+1)}, CodeLimit, "1001 commands")
	l.refuses(Command{Group: []Command{login(1, 0), end(ReasonKicked, 1)}}, CodeBadRequest, "only logins and logouts")
}

// fill gives every field below v a value other than zero.
func fill(v reflect.Value, random *rand.Rand) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(noon.Add(time.Duration(random.Int32()))))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), random)
		}
	case v.Kind() == reflect.Map:
		v.Set(reflect.ValueOf(map[string]string{"version": "2", "zone": "a"}))
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), random)
	case v.Kind() == reflect.String:
		v.SetString(fmt.Sprint("é", random.Int32()))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(random.Int64() | 1)
	default:
		v.SetUint(random.Uint64() | 1)
	}
}

// fullGroup has every field set, so that one which the encoding lacks is noticed.
func fullGroup() Command {
	random, start, leave := rand.New(rand.NewPCG(5, 6)), new(Login), new(Leave)
	fill(reflect.ValueOf(start).Elem(), random)
	fill(reflect.ValueOf(leave).Elem(), random)
	return Command{Term: 7, At: noon, Group: []Command{{Login: start}, end(ReasonLogout, 1, 2), {Leave: leave}}}
}

func TestAGroupIsDecodedAsItWasOrNotAtAll(t *testing.T) {
	data, _ := Encode(fullGroup())
	decoded, err := decode(data)
	equal(t, "error", err, nil)
	equal(t, "group", decoded, fullGroup())
	for length := range len(data) {
		if _, err := decode(data[:length]); !errors.Is(err, ErrDamaged) {
			t.Errorf("%d of %d bytes: got %v", length, len(data), err)
		}
	}
}

func FuzzGroup(f *testing.F) {
	for _, c := range []Command{fullGroup(), {Group: []Command{loginAs("a", 1), loginAs("a", 2), {Leave: &Leave{ID: 2}}}}} {
		data, _ := Encode(c)
		f.Add(data[2:])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		l := newEndpointLog(t)
		_, _ = l.Apply(l.index+1, l.term, append([]byte{FormatVersion, kindGroup}, body...))
		_, want := l.Hash()
		_, got := restore(t, snapshotOf(t, l.State)).Hash()
		equal(t, "the hash after a restore", got, want)
	})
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

// BenchmarkGroupedLogins is what one node does for each endpoint's login.
func BenchmarkGroupedLogins(b *testing.B) {
	l, random := newEndpointLog(b), rand.New(rand.NewPCG(7, 8))
	var group []Command
	b.ReportAllocs()
	for b.Loop() {
		group = append(group, loginAs(fmt.Sprint("shop-", random.Uint32()), random.Uint64()))
		if len(group) == 50 {
			l.must(Command{Group: group})
			group = nil
		}
	}
}
