package admin

import (
	"context"

	"github.com/soe-router/soe/internal/adminapi"
)

// A Ban shuts out an App, or the address or range in CIDR, until it Expires if
// that is set.
type Ban = adminapi.Ban

// Bans returns the blacklist.
func (c *Client) Bans(ctx context.Context) ([]Ban, error) {
	return banList(read[adminapi.Bans](ctx, c, adminapi.OpPutBans, adminapi.PutBans{}))
}

// AddBans adds or replaces bans, cuts the sessions that they cover, and returns
// the whole blacklist.
func (c *Client) AddBans(ctx context.Context, bans ...Ban) ([]Ban, error) {
	return banList(write[adminapi.Bans](ctx, c, adminapi.OpPutBans, adminapi.PutBans{Add: bans}))
}

// RemoveBans lifts the bans with the same App or CIDR, if there are any, and
// returns the whole blacklist.
func (c *Client) RemoveBans(ctx context.Context, bans ...Ban) ([]Ban, error) {
	return banList(write[adminapi.Bans](ctx, c, adminapi.OpPutBans, adminapi.PutBans{Remove: bans}))
}

func banList(answer adminapi.Bans, err error) ([]Ban, error) {
	if err != nil {
		return nil, err
	}
	return append([]Ban{}, answer.Bans...), nil
}
