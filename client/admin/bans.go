package admin

import (
	"context"

	"github.com/soe-router/soe/internal/adminapi"
)

// Bans returns the blacklist.
func (c *Client) Bans(ctx context.Context) ([]Ban, error) {
	return banList(read[blacklist](ctx, c, adminapi.OpPutBans, adminapi.PutBans{}))
}

// AddBans adds or replaces bans, ends the sessions that they cover, and returns
// the whole blacklist.
func (c *Client) AddBans(ctx context.Context, bans ...Ban) ([]Ban, error) {
	return banList(write[blacklist](ctx, c, adminapi.OpPutBans, adminapi.PutBans{Add: convert(bans, wireBan)}))
}

// RemoveBans lifts the bans with the same App or CIDR, if there are any, and
// returns the whole blacklist.
func (c *Client) RemoveBans(ctx context.Context, bans ...Ban) ([]Ban, error) {
	return banList(write[blacklist](ctx, c, adminapi.OpPutBans, adminapi.PutBans{Remove: convert(bans, wireBan)}))
}

func wireBan(b Ban) adminapi.Ban { return adminapi.Ban(b) }

// blacklist is adminapi.Bans with this package's records.
type blacklist struct{ Bans []Ban }

// banList unpacks an answer. An empty list is not nil, so that it prints as [] in JSON.
func banList(answer blacklist, err error) ([]Ban, error) {
	if err != nil {
		return nil, err
	}
	return append([]Ban{}, answer.Bans...), nil
}
