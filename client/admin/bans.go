package admin

import (
	"context"

	"github.com/soe-router/soe/internal/wire"
)

// A Ban shuts out an App, or the address or range in CIDR, until it Expires if
// that is set.
type Ban = wire.Ban

// Bans returns the blacklist.
func (c *Client) Bans(ctx context.Context) ([]Ban, error) {
	return banList(read[wire.Bans](ctx, c, wire.OpPutBans, wire.PutBans{}))
}

// AddBans adds or replaces bans, cuts the sessions that they cover, and returns
// the whole blacklist.
func (c *Client) AddBans(ctx context.Context, bans ...Ban) ([]Ban, error) {
	return banList(write[wire.Bans](ctx, c, wire.OpPutBans, wire.PutBans{Add: bans}))
}

// RemoveBans lifts the bans with the same App or CIDR, if there are any, and
// returns the whole blacklist.
func (c *Client) RemoveBans(ctx context.Context, bans ...Ban) ([]Ban, error) {
	return banList(write[wire.Bans](ctx, c, wire.OpPutBans, wire.PutBans{Remove: bans}))
}

func banList(answer wire.Bans, err error) ([]Ban, error) {
	if err != nil {
		return nil, err
	}
	return append([]Ban{}, answer.Bans...), nil
}
