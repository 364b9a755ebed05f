package delivery

import (
	"testing"

	"github.com/soe-router/soe/fsm/mailbox"
)

func TestTheBackoffGrowsFivefoldUpToALimit(t *testing.T) {
	for _, test := range []struct {
		first    int64
		failures int
		want     int64
	}{
		{1000, 1, 1000}, {1000, 2, 5000}, {1000, 4, 125_000}, {1000, 99, 600_000}, {3600_000, 2, 18_000_000}, {3600_000, 99, 18_000_000},
	} {
		q := queue{limits: mailbox.Limits{Backoff: test.first}}
		if got := q.backoff(test.failures); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}
