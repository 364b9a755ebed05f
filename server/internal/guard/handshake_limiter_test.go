package guard

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestHandshakesThatHaveBegunGoFirstAndThenTheNewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHandshakeLimiter(1)
		h.resume()
		var served []string
		// queue adds a new handshake, which gives up after its patience.
		queue := func(name string, patience time.Duration) {
			go func() {
				woken := make(chan struct{})
				wait := func() {
					select {
					case <-woken:
					case <-time.After(patience):
					}
				}
				if h.start(wait, func() { close(woken) }) {
					served = append(served, name)
					h.release()
				}
			}()
			synctest.Wait()
		}
		queue("oldest", time.Hour)
		queue("impatient", time.Millisecond)
		go func() {
			h.resume()
			served = append(served, "begun")
			h.release()
		}()
		queue("newest", time.Hour)
		if h.Backlogged() {
			t.Error("it is backlogged before any has waited")
		}
		time.Sleep(2 * backlogAge)
		if !h.Backlogged() {
			t.Error("it is not backlogged after a long wait")
		}

		h.release()
		synctest.Wait()
		if want := []string{"begun", "newest", "oldest"}; !slices.Equal(served, want) || h.Backlogged() || h.free != 1 {
			t.Errorf("it served %v and has %d slots free, want %v and 1", served, h.free, want)
		}
	})
}
