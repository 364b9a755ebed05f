package admin

import (
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/router/internal/body"
)

func (r *request) putApps(q adminapi.PutApps) (any, error) {
	apps, err := r.storeApps(q.Apps, &fsm.PutApps{})
	return adminapi.PutApps{Apps: apps}, err
}

func (r *request) putApp(q adminapi.PutApp) (any, error) {
	apps, err := r.storeApps([]adminapi.App{q.App}, &fsm.PutApps{CreateOnly: q.CreateOnly, UpdateOnly: q.UpdateOnly})
	if err != nil {
		return nil, err
	}
	return apps[0], nil
}

// storeApps commits cmd with the apps in it, and returns them as stored. The
// sessions that used a replaced key are ended before the admin gets the answer.
func (r *request) storeApps(apps []adminapi.App, cmd *fsm.PutApps) ([]adminapi.App, error) {
	for _, app := range apps {
		cmd.Apps = append(cmd.Apps, fsm.AppSpec(app))
	}
	result, err := r.commitAudited(fsm.Command{PutApps: cmd})
	if err != nil {
		return nil, err
	}
	r.Leader.EnforceAccess()
	stored := make([]adminapi.App, 0, len(result.Apps))
	for _, app := range result.Apps {
		stored = append(stored, describeApp(app))
	}
	return stored, nil
}

func (r *request) deleteApp(q adminapi.Name) (any, error) {
	_, err := r.commitAudited(fsm.Command{DeleteApp: &fsm.DeleteApp{Name: q.Name}})
	return nil, err
}

func (r *request) getApp(q adminapi.Name) (any, error) {
	state, err := r.verifiedState()
	if err != nil {
		return nil, err
	}
	app, err := findApp(state, q.Name)
	if err != nil {
		return nil, err
	}
	status := r.Scheduler.Inspect(app.ID)
	status.App = describeApp(app)
	return status, nil
}

func (r *request) getApps(q adminapi.PageQuery) (any, error) {
	size, err := pageSize(q.Limit)
	if err != nil {
		return nil, err
	}
	state, err := r.verifiedState()
	if err != nil {
		return nil, err
	}
	page := adminapi.AppPage{Apps: []adminapi.AppStatus{}}
	r.RunListing(func() {
		remaining := 0
		for app := range state.Apps() {
			if app.Name <= q.After {
				continue
			}
			remaining++
			if len(page.Apps) == size {
				break
			}
			page.Apps = append(page.Apps, adminapi.AppStatus{App: describeApp(app), Stats: r.Scheduler.Stats(app.ID)})
		}
		page.Apps = body.Fit(page.Apps, r.MaxLength)
		page.More = len(page.Apps) < remaining
	})
	return page, nil
}

// describeApp gives MayCall as an empty list rather than nil, which JSON would omit.
func describeApp(app *fsm.App) adminapi.App {
	return adminapi.App{
		Name: app.Name, ID: app.ID, PublicKey: app.PublicKey, PreviousKey: app.PreviousKey, PreviousUntil: app.PreviousUntil,
		MayCall: append([]string{}, app.MayCall...),
	}
}
