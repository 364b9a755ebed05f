package console

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/banedit"
	"github.com/soe-router/soe/internal/names"
)

// maxOtherBans is how many other bans a preview lists.
const maxOtherBans = 5

// banVersion is a digest of all that a ban holds. It is "none" for nil.
func banVersion(ban *admin.Ban) string {
	if ban == nil {
		return "none"
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %s", ban.App, ban.CIDR, ban.Reason, ban.Expires.UTC())))
}

type banTarget struct {
	App  string `query:"app" doc:"An app, or NAME@APP. Give either this or cidr."`
	CIDR string `query:"cidr" doc:"An address or a range."`
}

// readBan returns the target's ban, or nil, and fails unless that has the version. It does
// not use the cache, since a change is made against what it returns.
func (b banTarget) readBan(r *request, version string) (*admin.Ban, error) {
	target, err := banedit.ParseTarget(b.App, b.CIDR)
	if err != nil {
		return nil, err
	}
	all, err := r.admin.Bans(r.listContext())
	if err != nil {
		return nil, err
	}
	switch ban := target.Find(all); {
	case version == banVersion(ban):
		return ban, nil
	case ban == nil:
		return nil, client.Errorf(client.ErrConflict, "nothing was changed, because that ban has been lifted or has expired")
	default:
		return nil, client.Errorf(client.ErrConflict, "nothing was changed, because %s; that ban has version %s", banedit.Describe(*ban), banVersion(ban))
	}
}

type banPreview struct {
	Ban             *admin.Ban  `json:"ban,omitempty" doc:"The ban that the target has now."`
	Version         string      `json:"version" doc:"That of the ban, or none. It is for if_version."`
	Others          []admin.Ban `json:"others" doc:"The first 5 other bans that shut out some of the target's clients."`
	MoreOthers      int         `json:"more_others" doc:"How many of those are not listed."`
	Unsure          int         `json:"unsure" doc:"How many other bans may shut some out: those of addresses for an app, and those of apps for addresses."`
	UnknownEndpoint bool        `json:"unknown_endpoint,omitempty" doc:"The cluster remembers no endpoint of this name."`
}

func (c *Console) previewBan(r *request, in banTarget) (banPreview, error) {
	target, err := banedit.ParseTarget(in.App, in.CIDR)
	if err != nil {
		return banPreview{}, err
	}
	// An open dialog asks again and again, so this uses the cache. A change that meets
	// a conflict for that reason clears it.
	all, err := c.readBans(r)
	own := target.Find(all)
	if err == nil && own == nil {
		err = c.checkBannable(r, in.App)
	}
	if err != nil {
		return banPreview{}, err
	}
	others, unsure, err := target.Others(r.listContext(), r.admin, all)
	if err != nil {
		return banPreview{}, err
	}
	listed := others[:min(len(others), maxOtherBans)]
	preview := banPreview{Ban: own, Version: banVersion(own), Others: orEmpty(listed), MoreOthers: len(others) - len(listed), Unsure: unsure}
	if name, app := names.SplitAddress(in.App); name != "" && own == nil {
		found, err := c.listEndpoints(r, endpointQuery{App: app, Search: in.App, Limit: maxPageSize})
		if err != nil {
			return banPreview{}, err
		}
		preview.UnknownEndpoint = found.After == "" && !slices.ContainsFunc(found.Endpoints, func(e endpointSummary) bool { return e.Name == name })
	}
	return preview, nil
}

// checkBannable refuses an app or NAME@APP whose ban would shut nobody out, and says what
// may have been meant. It passes the empty name, which a ban of addresses has.
func (c *Console) checkBannable(r *request, address string) error {
	_, name := names.SplitAddress(address)
	if name == "" {
		return nil
	}
	if name == names.ConsoleApp {
		return badRequest("app %q is built in and cannot be banned", name)
	}
	_, err := r.admin.App(r.ctx, name)
	if !errors.Is(err, client.ErrNotFound) {
		return err
	}
	if _, parseErr := netip.ParseAddr(address); parseErr == nil {
		return client.Errorf(client.ErrNotFound, "there is no app %q; that is an address, so ban it as one", name)
	}
	apps, _ := c.readRegistry(r.listContext(), r.admin) // without them there is only no hint
	if i := slices.IndexFunc(apps, func(a admin.AppStatus) bool { return strings.EqualFold(a.Name, name) }); i >= 0 {
		return client.Errorf(client.ErrNotFound, "there is no app %q, but there is %q", name, apps[i].Name)
	}
	return err
}

type newBan struct {
	App       string `json:"app,omitempty" doc:"An app, or NAME@APP. Give either this or cidr."`
	CIDR      string `json:"cidr,omitempty" doc:"An address or a range."`
	Reason    string `json:"reason,omitempty" doc:"With if_version, the default is that of the ban that this one replaces."`
	Seconds   int    `json:"for_seconds,omitempty" doc:"How long the ban lasts. The default is until it is lifted."`
	IfVersion string `json:"if_version,omitempty" doc:"The version of the ban to replace, from /bans/preview, or none for a first ban. If the target has another, the answer is 409. Without it, any ban is replaced."`
	CheckApp  bool   `json:"check_app,omitempty" doc:"Answer 404 if there is no such app."`
}

func (c *Console) addBan(r *request, in newBan) (none, error) {
	if err := checkRange("for_seconds", in.Seconds, maxSeconds); err != nil {
		return none{}, err
	}
	if in.CheckApp {
		if err := c.checkBannable(r, in.App); err != nil {
			return none{}, err
		}
	}
	ban := admin.Ban{App: in.App, CIDR: in.CIDR, Reason: in.Reason}
	if in.Seconds > 0 {
		ban.Expires = time.Now().Add(time.Duration(in.Seconds) * time.Second)
	}
	if in.IfVersion == "" {
		return none{}, r.admin.ChangeBans(r.ctx, []admin.Ban{ban}, nil)
	}
	old, err := banTarget{in.App, in.CIDR}.readBan(r, in.IfVersion)
	if err != nil {
		return none{}, err
	}
	if old != nil {
		ban.Reason = cmp.Or(ban.Reason, old.Reason)
	}
	return none{}, banedit.Swap(r.ctx, r.admin, old, &ban)
}

type banRemoval struct {
	banTarget
	IfVersion string `query:"if_version" doc:"The version that the ban must have, from /bans/preview, or else the answer is 409."`
}

func (c *Console) removeBan(r *request, in banRemoval) (none, error) {
	if in.IfVersion == "" {
		return none{}, r.admin.ChangeBans(r.ctx, nil, []admin.Ban{{App: in.App, CIDR: in.CIDR}})
	}
	old, err := in.readBan(r, in.IfVersion)
	if err != nil || old == nil {
		return none{}, err
	}
	return none{}, banedit.Swap(r.ctx, r.admin, old, nil)
}
