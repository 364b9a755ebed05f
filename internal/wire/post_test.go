package wire

import (
	"bytes"
	"math"
	"strings"
	"testing"
	"time"
)

func TestADeliveryKeepsItsNamesAndFitsTheRoomLeftForIt(t *testing.T) {
	app, name := strings.Repeat("a", 64), strings.Repeat("n", 254)
	longest := Delivery{ID: math.MaxUint64, Attempt: 256, Posted: math.MinInt64, App: app, Endpoint: name, For: name + "@" + app}
	for _, d := range []Delivery{{ID: 1, App: "shop"}, {App: "shop", Endpoint: "ada@example.com"}, {App: "shop", For: "ada@chat"}, longest} {
		h := d.Append(nil)
		if got, rest := CutDelivery(h); got != d || len(rest) != 0 || len(h) > MaxHeaders-MaxEndpointPostHeaders {
			t.Errorf("%+v takes %d bytes, and comes back as %+v before %q", d, len(h), got, rest)
		}
	}
}

func TestASendersHeaderIsNeverTakenForAFallback(t *testing.T) {
	own, _ := Headers(nil).Add(FallbackHeader, "1 2 3000")
	for _, f := range []Fallback{{}, {App: 3, Service: 7, After: MaxFallbackAfter}} {
		for _, h := range []Headers{nil, own} {
			if got, rest, err := CutFallback(f.Prepend(h)); got != f || !bytes.Equal(rest, h) || err != nil {
				t.Errorf("%+v before %q comes back as %+v before %q: %v", f, h, got, rest, err)
			}
		}
	}
}

func FuzzAFallbackThatParsesIsInRange(f *testing.F) {
	for _, value := range []string{"1 2 3000", "1 2", "1 2 99", "1 2 2592000001", "1 -2 3000", "40000 2 3000", "1 2 3000 4"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		h, _ := Headers(nil).Add(FallbackHeader, value)
		got, _, err := CutFallback(h)
		if err != nil || got == (Fallback{}) {
			return
		}
		again, _, err := CutFallback(got.Prepend(nil))
		if again != got || err != nil || got.App > math.MaxInt16 || got.Service < 0 || got.After < 100*time.Millisecond || got.After > 30*24*time.Hour {
			t.Errorf("%q gives %+v, and then %+v: %v", value, got, again, err)
		}
	})
}
