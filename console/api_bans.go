package console

import (
	"time"

	"github.com/soe-router/soe/client/admin"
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

type newBan struct {
	App     string `json:"app,omitempty" doc:"An app, or NAME@APP. Give either this or cidr."`
	CIDR    string `json:"cidr,omitempty" doc:"An address or a range."`
	Reason  string `json:"reason,omitempty"`
	Seconds int    `json:"for_seconds,omitempty" doc:"How long the ban lasts. The default is until it is lifted."`
}

func (c *Console) addBan(r *request, in newBan) (none, error) {
	if err := checkRange("for_seconds", in.Seconds, maxSeconds); err != nil {
		return none{}, err
	}
	ban := admin.Ban{App: in.App, CIDR: in.CIDR, Reason: in.Reason}
	if in.Seconds > 0 {
		ban.Expires = time.Now().Add(time.Duration(in.Seconds) * time.Second)
	}
	return none{}, r.admin.ChangeBans(r.ctx, []admin.Ban{ban}, nil)
}

type banTarget struct {
	App  string `query:"app" doc:"An app, or NAME@APP. Give either this or cidr."`
	CIDR string `query:"cidr"`
}

func (c *Console) removeBan(r *request, in banTarget) (none, error) {
	return none{}, r.admin.ChangeBans(r.ctx, nil, []admin.Ban{{App: in.App, CIDR: in.CIDR}})
}
