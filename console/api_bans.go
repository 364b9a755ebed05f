package console

import (
	"strings"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
)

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
	Search string `query:"search" doc:"Text to find in the app, CIDR or reason. An IP address, a range or NAME@APP also finds the bans that cover it."`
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
	matches := matcher(q.Search)
	_, searchedApp := names.SplitAddress(strings.TrimSpace(q.Search))
	for _, ban := range all {
		if matches(ban.App+ban.CIDR) || matches(ban.Reason) || ban.App != "" && ban.App == searchedApp {
			found = append(found, ban)
		}
	}
	shown, err := pageOf(found, q.paging)
	return banList{shown, len(found)}, err
}
