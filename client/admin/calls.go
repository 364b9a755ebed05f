package admin

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wait"
)

const (
	// followInterval is how often a follower asks for new calls.
	followInterval = 200 * time.Millisecond
	// busyPage is the number of calls in an answer from which it asks again at once.
	busyPage = 100
)

// Calls returns the newest calls that match, of those that the leader keeps: every failed,
// slow or resent one within a bound, and a sample of the others. A limit of 0 means 50.
func (c *Client) Calls(ctx context.Context, filter CallFilter, limit int) (CallPage, error) {
	return read[CallPage](ctx, c, adminapi.OpGetCalls, adminapi.CallQuery{CallFilter: adminapi.CallFilter(filter), Limit: limit})
}

// FollowCalls yields every call that matches as it ends, until ctx ends or it has yielded an
// error. The first page has the newest of the kept calls, at most past, and may be empty. It
// goes on at each new leader, whose first page may be empty too, and waits while there is none.
// It misses the calls that ended at the old leader after it last asked, which it does five times a second.
func (c *Client) FollowCalls(ctx context.Context, filter CallFilter, past int) iter.Seq2[CallPage, error] {
	type answer struct {
		CallPage
		Cursor string
	}
	return func(yield func(CallPage, error) bool) {
		query := adminapi.CallQuery{CallFilter: adminapi.CallFilter(filter), Limit: past, Follow: true}
		leader := ""
		for {
			page, err := read[answer](ctx, c, adminapi.OpGetCalls, query)
			switch {
			case ctx.Err() != nil:
				return
			case errors.Is(err, client.ErrUnavailable), errors.Is(err, client.ErrDeadline):
				// The next request waits for a leader again.
			case err != nil:
				yield(CallPage{}, err)
				return
			default:
				hasNews := query.Cursor == "" || page.Leader != leader || len(page.Calls) > 0 || page.Omitted > 0
				if hasNews && !yield(page.CallPage, nil) {
					return
				}
				query.Cursor, leader = page.Cursor, page.Leader
			}
			if len(page.Calls) < busyPage && !wait.Sleep(ctx, followInterval) {
				return
			}
		}
	}
}
