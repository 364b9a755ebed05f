package wait

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		start := time.Now()
		if !Sleep(ctx, 2*time.Second) || time.Since(start) != 2*time.Second {
			t.Errorf("a sleep within the deadline ended after %v", time.Since(start))
		}
		if Sleep(ctx, time.Hour) || time.Since(start) != 3*time.Second {
			t.Errorf("a sleep past the deadline ended after %v", time.Since(start))
		}
	})
}

func TestBackoffDoublesUpToItsMaximumAndStartsAgain(t *testing.T) {
	b := Backoff{Min: 2, Max: 7}
	got := []time.Duration{b.Next(), b.Next(), b.Next(), b.Next()}
	b.Reset()
	got = append(got, b.Next())
	if want := []time.Duration{2, 4, 7, 7, 2}; !slices.Equal(got, want) {
		t.Errorf("got the delays %d, want %d", got, want)
	}
}
