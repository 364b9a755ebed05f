package admin

import (
	"context"
	"errors"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
)

// banPage is adminapi.Bans with this package's records.
type banPage struct {
	Bans   []Ban
	Cursor string
}

// Bans returns the blacklist.
func (c *Client) Bans(ctx context.Context) ([]Ban, error) {
	first, err := read[banPage](ctx, c, adminapi.OpPutBans, adminapi.PutBans{Limit: pageSize})
	if err != nil {
		return nil, err
	}
	return c.bansFrom(ctx, first)
}

// bansFrom returns the bans on a page and on all that follow it. An empty list is not
// nil, so that it prints as [] in JSON.
func (c *Client) bansFrom(ctx context.Context, page banPage) (bans []Ban, err error) {
	bans = append([]Ban{}, page.Bans...)
	for page.Cursor != "" {
		page, err = read[banPage](ctx, c, adminapi.OpPutBans, adminapi.PutBans{Limit: pageSize, Continuation: adminapi.Continuation{Cursor: page.Cursor}})
		if err != nil {
			return nil, err
		}
		bans = append(bans, page.Bans...)
	}
	return bans, nil
}

// ChangeBans lifts the bans in remove and adds those in add, all or none. Unlike
// [Client.AddBans] and [Client.RemoveBans], it does not read the blacklist.
func (c *Client) ChangeBans(ctx context.Context, add, remove []Ban) error {
	_, err := c.putBans(ctx, add, remove, 1)
	return err
}

// SwapBan puts next in the place of old, which is a ban as [Client.Bans] gave it. With a
// nil old it adds a first ban, and with a nil next it lifts old. It fails with
// [client.ErrConflict] if old is no longer in force as it was, or if next would replace
// another ban. While a node of the first release is a member it fails with [client.ErrUnsupported].
func (c *Client) SwapBan(ctx context.Context, old, next *Ban) error {
	put := adminapi.PutBans{Expect: []adminapi.Ban{}, Limit: 1}
	if old != nil {
		put.Expect = append(put.Expect, adminapi.Ban(*old))
		put.Remove = put.Expect
	}
	if next != nil {
		put.Add = []adminapi.Ban{adminapi.Ban(*next)}
	}
	_, err := write[struct{}](ctx, c, adminapi.OpPutBans, put)
	return err
}

// AddBans adds or replaces bans, ends the sessions that they cover, and returns
// the whole blacklist. That is nil if the change was made but the list could not be read.
func (c *Client) AddBans(ctx context.Context, bans ...Ban) ([]Ban, error) {
	return c.changeAndListBans(ctx, bans, nil)
}

// RemoveBans lifts the bans with the same App or CIDR, if there are any, and
// returns the whole blacklist as [Client.AddBans] does.
func (c *Client) RemoveBans(ctx context.Context, bans ...Ban) ([]Ban, error) {
	return c.changeAndListBans(ctx, nil, bans)
}

func (c *Client) changeAndListBans(ctx context.Context, add, remove []Ban) ([]Ban, error) {
	first, err := c.putBans(ctx, add, remove, pageSize)
	if first == nil {
		return nil, err
	}
	bans, _ := c.bansFrom(ctx, *first) // an error would say that the change had failed
	return bans, nil
}

// putBans changes the blacklist and returns its first page, of at most limit bans. The
// page is nil if an older leader made the change and then found the list too long to send.
func (c *Client) putBans(ctx context.Context, add, remove []Ban, limit int) (*banPage, error) {
	wireBan := func(b Ban) adminapi.Ban { return adminapi.Ban(b) }
	put := adminapi.PutBans{Add: convert(add, wireBan), Remove: convert(remove, wireBan), Limit: limit}
	answer, err := c.request(ctx, adminapi.OpPutBans, put, notMade)
	if errors.Is(err, client.ErrTooLarge) && client.MaybeRan(err) {
		return nil, nil //nolint:nilnil // there is no page, and no failure
	}
	return decode[*banPage](answer, outcomeOf(err))
}
