package console

import (
	"errors"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

type newApp struct {
	Name    string   `json:"name"`
	MayCall []string `json:"may_call,omitempty" doc:"Entries such as billing, billing/invoice.*, shop-* or *."`
}

type issuedKey struct {
	Name        string `json:"name"`
	ID          uint16 `json:"id,omitempty"`
	Key         string `json:"key" doc:"The cluster does not keep it, so it cannot be asked for again."`
	Unconfirmed bool   `json:"unconfirmed,omitempty" doc:"The leader was lost, and the key may or may not have been set."`
}

// newIssuedKey returns the key even if the outcome is unknown. Otherwise the cluster
// might have set a key that nobody knows.
func newIssuedKey(app admin.App, key string, err error) (issuedKey, error) {
	if key != "" && errors.Is(err, client.ErrOutcomeUnknown) {
		return issuedKey{Name: app.Name, ID: app.ID, Key: key, Unconfirmed: true}, nil
	}
	return issuedKey{Name: app.Name, ID: app.ID, Key: key}, err
}

func (c *Console) createApp(r *request, in newApp) (issuedKey, error) {
	return newIssuedKey(r.admin.AddApp(r.ctx, in.Name, in.MayCall...))
}

// condition is embedded in the body of a change to an app or its mailbox.
type condition struct {
	IfVersion uint64 `json:"if_version,omitempty" doc:"The version of the app or mailbox that the change was made against. If it has another now, the answer is 409."`
}

type appChange struct {
	appName
	condition
	MayCall []string     `json:"may_call,omitempty" doc:"Replaces the whole list."`
	Split   *admin.Split `json:"split,omitempty" doc:"Gives a percentage of the calls to the instances with a label such as version=2. An empty label with 0 percent removes it."`
}

func (c *Console) updateApp(r *request, in appChange) (none, error) {
	if in.MayCall == nil && in.Split == nil {
		return none{}, badRequest("give split or may_call; [] lets the app call nothing")
	}
	_, err := r.admin.IfVersion(in.IfVersion).UpdateApp(r.ctx, admin.App{Name: in.Name, MayCall: in.MayCall, Split: in.Split})
	return none{}, err
}

type rotation struct {
	appName
	condition
	Overlap      int  `json:"overlap_seconds,omitempty" doc:"How much longer the old key works. With 0 its sessions end at once."`
	KeepPrevious bool `json:"keep_previous,omitempty" doc:"The present key has been lost. It stops at once, and the overlap is for the key before it."`
}

func (c *Console) rotateKey(r *request, in rotation) (issuedKey, error) {
	if err := checkRange("overlap_seconds", in.Overlap, maxSeconds); err != nil {
		return issuedKey{}, err
	}
	app, overlap := r.admin.IfVersion(in.IfVersion), time.Duration(in.Overlap)*time.Second
	if in.KeepPrevious {
		return newIssuedKey(app.ReplaceKey(r.ctx, in.Name, overlap))
	}
	return newIssuedKey(app.RotateKey(r.ctx, in.Name, overlap))
}

type appRemoval struct {
	appName
	IfVersion uint64 `query:"if_version" doc:"The version that the app must have, or else the answer is 409."`
}

func (c *Console) removeApp(r *request, in appRemoval) (none, error) {
	return none{}, r.admin.IfVersion(in.IfVersion).RemoveApp(r.ctx, in.Name)
}
