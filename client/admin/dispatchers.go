package admin

import (
	"context"

	"github.com/soe-router/soe/internal/adminapi"
)

type (
	// A DispatcherList has the dispatchers that the leader has heard from.
	DispatcherList = adminapi.DispatcherList
	// A Dispatcher is the last report of one "soe dispatch".
	Dispatcher = adminapi.Dispatcher
	// A Feed is what one dispatcher posts to one app.
	Feed = adminapi.Feed
)

// Dispatchers lists those that have reported to the present leader.
func (c *Client) Dispatchers(ctx context.Context) (DispatcherList, error) {
	return read[DispatcherList](ctx, c, adminapi.OpGetDispatchers, nil)
}
