package admin

import (
	"context"

	"github.com/soe-router/soe/internal/adminapi"
)

// Endpoints returns one page of the endpoints that match: those that have ever logged
// in, and those that have messages. The page's After, unless it is empty, asks for the next.
func (c *Client) Endpoints(ctx context.Context, query EndpointQuery) (EndpointPage, error) {
	return read[EndpointPage](ctx, c, adminapi.OpGetEndpoints, query)
}

// KickEndpoint ends all sessions of "NAME@APP". Its clients may log in again; a ban prevents that.
func (c *Client) KickEndpoint(ctx context.Context, address string) error {
	_, err := write[struct{}](ctx, c, adminapi.OpKickEndpoint, adminapi.Name{Name: address})
	return err
}
