package admin

import (
	"context"

	"github.com/soe-router/soe/internal/adminapi"
)

// Dispatchers lists the dispatchers that have reported to the present leader.
func (c *Client) Dispatchers(ctx context.Context) (DispatcherList, error) {
	type page struct {
		DispatcherList
		Cursor string
	}
	list := DispatcherList{Dispatchers: []Dispatcher{}}
	for query := (adminapi.Continuation{}); ; {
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
