package router

import (
	"math/rand"
	"reflect"
	"testing"
	"testing/quick"
)

// The tickets are filled by reflection, so this fails for a field that the codec lacks.
func TestATicketIsDecodedAsItWasOrNotAtAll(t *testing.T) {
	survives := func(k ticket, key credential, narrowed bool) bool {
		k.Key = &key
		if !narrowed {
			key.MayCall = nil
		}
		var decoded ticket
		data := k.encode()
		return decoded.decode(data[:len(data)-1]) != nil && decoded.decode(append(data, "a later field"...)) == nil && reflect.DeepEqual(decoded, k)
	}
	if err := quick.Check(survives, &quick.Config{MaxCount: 200, Rand: rand.New(rand.NewSource(1))}); err != nil {
		t.Error(err)
	}
}

func FuzzTicket(f *testing.F) {
	f.Add((&ticket{Version: ticketVersion, Address: "10.0.0.1:1", Key: &credential{AppKey: []byte("k"), MayCall: []string{"a"}}}).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second ticket
		if err := first.decode(data); err != nil {
			return
		}
		if err := second.decode(first.encode()); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("got %+v and %v after %+v", second, err, first)
		}
	})
}
