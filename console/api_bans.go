package console

import "github.com/soe-router/soe/client/admin"

// readBans returns the whole blacklist.
func (c *Console) readBans(r *request) ([]admin.Ban, error) {
	return c.bans.get(r.listContext(), func() ([]admin.Ban, error) { return r.admin.Bans(r.listContext()) })
}

// readBannedNames returns the apps and the NAME@APP that are banned.
func (c *Console) readBannedNames(r *request) (map[string]bool, error) {
	bans, err := c.readBans(r)
	banned := make(map[string]bool)
	for _, ban := range bans {
		banned[ban.App] = true
	}
	return banned, err
}

type banQuery struct {
	Search string `query:"search" doc:"Text to find in the app, CIDR or reason."`
	paging
}

type banList struct {
	Bans  []admin.Ban `json:"bans"`
	Total int         `json:"total" doc:"How many match."`
}

func (c *Console) listBans(r *request, q banQuery) (banList, error) {
	all, err := c.readBans(r)
	if err != nil {
		return banList{}, err
	}
	var found []admin.Ban
	for _, ban := range all {
		if containsFold(ban.App+ban.CIDR, q.Search) || containsFold(ban.Reason, q.Search) {
			found = append(found, ban)
		}
	}
	shown, err := pageOf(found, q.paging)
	return banList{shown, len(found)}, err
}
