package console

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestThoseWhoWaitShareAFailureUnlessTheFetcherGaveUp(t *testing.T) {
	for gaveUp, want := range map[bool]error{false: errNoLeader, true: nil} {
		synctest.Test(t, func(t *testing.T) {
			var c cache[int]
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go func() {
				_, _ = c.get(ctx, func() (int, error) {
					time.Sleep(readTimeout)
					if gaveUp {
						cancel()
					}
					return 0, errNoLeader
				})
			}()
			synctest.Wait()
			if _, err := c.get(t.Context(), func() (int, error) { return 1, nil }); !errors.Is(err, want) {
				t.Errorf("when giving up is %v, the second caller got %v, want %v", gaveUp, err, want)
			}
		})
	}
}
