package admin

import (
	"context"

	"github.com/soe-router/soe/internal/adminapi"
)

// Dispatchers lists the dispatchers that have reported to the present leader, and have
// not said that they stop.
func (c *Client) Dispatchers(ctx context.Context) (DispatcherList, error) {
	return c.listDispatchers(ctx, adminapi.DispatcherQuery{})
}

// AllDispatchers is Dispatchers with those that have stopped, which have Stopping set.
func (c *Client) AllDispatchers(ctx context.Context) (DispatcherList, error) {
	return c.listDispatchers(ctx, adminapi.DispatcherQuery{Stopped: true})
}

func (c *Client) listDispatchers(ctx context.Context, query adminapi.DispatcherQuery) (DispatcherList, error) {
	type page struct {
		DispatcherList
		Cursor string
	}
	list := DispatcherList{Dispatchers: []Dispatcher{}}
	for {
		next, err := read[page](ctx, c, adminapi.OpGetDispatchers, query)
		if err != nil {
			return DispatcherList{}, err
		}
		list.Dispatchers, list.Total = append(list.Dispatchers, next.Dispatchers...), next.Total
		if next.Cursor == "" {
			return list, nil
		}
		query.Cursor = next.Cursor
	}
}
