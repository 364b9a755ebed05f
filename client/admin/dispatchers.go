package admin

import (
	"context"

	"github.com/soe-router/soe/internal/adminapi"
)

// Dispatchers lists the dispatchers that have reported to the present leader.
func (c *Client) Dispatchers(ctx context.Context) (DispatcherList, error) {
	return read[DispatcherList](ctx, c, adminapi.OpGetDispatchers, nil)
}
