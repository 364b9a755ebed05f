package router

import (
	"cmp"
	"slices"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// The size of a page of apps or sessions.
const defaultPage, maxPage = 500, 5000

func pageSize(limit int) (int, error) {
	return cmp.Or(limit, defaultPage), inRange("limit", limit, 0, maxPage)
}

func (r *request) putApps(q adminapi.PutApps) (any, error) {
	apps, err := r.put(q.Apps, &fsm.PutApps{})
	return adminapi.PutApps{Apps: apps}, err
}

func (r *request) putOneApp(q adminapi.PutApp) (any, error) {
	apps, err := r.put([]adminapi.App{q.App}, &fsm.PutApps{CreateOnly: q.CreateOnly, UpdateOnly: q.UpdateOnly})
	if err != nil {
		return nil, err
	}
	return apps[0], nil
}

func (r *request) put(apps []adminapi.App, cmd *fsm.PutApps) ([]adminapi.App, error) {
	for _, a := range apps {
		cmd.Apps = append(cmd.Apps, fsm.AppSpec(a))
	}
	result, err := r.change(fsm.Command{PutApps: cmd})
	if err != nil {
		return nil, err
	}
	r.enforce()
	stored := make([]adminapi.App, 0, len(result.Apps))
	for _, a := range result.Apps {
		stored = append(stored, wireApp(a))
	}
	return stored, nil
}

func (r *request) deleteApp(q adminapi.Name) (any, error) {
	_, err := r.change(fsm.Command{DeleteApp: &fsm.DeleteApp{Name: q.Name}})
	return nil, err
}

func (r *request) getApp(q adminapi.Name) (any, error) {
	if err := r.verify(); err != nil {
		return nil, err
	}
	a := r.record(q.Name)
	if a == nil {
		return nil, wire.Errorf(wire.CodeNotFound, "there is no app %.64q", q.Name)
	}
	status := r.core.Inspect(a.ID)
	status.App = wireApp(a)
	return status, nil
}

func (r *request) getApps(q adminapi.PageQuery) (any, error) {
	size, err := pageSize(q.Limit)
	if err != nil {
		return nil, err
	}
	if err := r.verify(); err != nil {
		return nil, err
	}
	var apps []*fsm.App
	r.mu.Lock()
	for name, a := range r.apps {
		if name > q.After {
			apps = append(apps, a.App)
		}
	}
	r.mu.Unlock()

	page := adminapi.AppPage{Apps: []adminapi.AppStatus{}}
	r.router.compute(func() {
		slices.SortFunc(apps, byName)
		for _, a := range apps[:min(size, len(apps))] {
			page.Apps = append(page.Apps, adminapi.AppStatus{App: wireApp(a), Stats: r.core.Stats(a.ID)})
		}
		page.Apps = page.Apps[:fit(page.Apps, r.conn.maxLength)]
	})
	page.More = len(page.Apps) < len(apps)
	return page, nil
}

func wireApp(a *fsm.App) adminapi.App {
	return adminapi.App{
		Name: a.Name, ID: a.ID, PublicKey: a.PublicKey, PreviousKey: a.PreviousKey, PreviousUntil: a.PreviousUntil,
		MayCall: append([]string{}, a.MayCall...),
	}
}
