package admin

import (
	"cmp"
	"errors"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
)

func (r *request) putApps(q adminapi.PutApps) (any, error) {
	apps, err := r.storeApps(q.Apps, adminapi.Condition{}, &fsm.PutApps{})
	return adminapi.PutApps{Apps: apps}, err
}

func (r *request) putApp(q adminapi.PutApp) (any, error) {
	apps, err := r.storeApps([]adminapi.App{q.App}, q.Condition, &fsm.PutApps{CreateOnly: q.CreateOnly, UpdateOnly: q.UpdateOnly})
	if err != nil {
		return nil, err
	}
	return apps[0], nil
}

// storeApps commits cmd with the apps in it, and returns them as stored. The
// sessions that used a replaced key are ended before the admin gets the answer.
func (r *request) storeApps(apps []adminapi.App, condition adminapi.Condition, cmd *fsm.PutApps) ([]adminapi.App, error) {
	if err := r.checkLevel(cmp.Or(adminapi.PutApps{Apps: apps}.NeededFeature(), condition.NeededFeature())); err != nil {
		return nil, err
	}
	for _, app := range apps {
		spec, err := appSpec(app)
		if err != nil {
			return nil, err
		}
		spec.IfVersion = condition.IfVersion
		cmd.Apps = append(cmd.Apps, spec)
	}
	result, err := r.commitAudited(fsm.Command{PutApps: cmd})
	if err != nil {
		return nil, err
	}
	r.Leader.EnforceAccess()
	stored := make([]adminapi.App, 0, len(result.Apps))
	for _, app := range result.Apps {
		stored = append(stored, r.describeApp(app))
	}
	return fitStored(stored, r.client.Room), nil
}

// fitStored makes the answer to a change fit. It leaves out the permissions first,
// and then the last apps.
func fitStored(apps []adminapi.App, room body.Room) []adminapi.App {
	if body.AllFit(apps, room) {
		return apps
	}
	for i := range apps {
		apps[i].MayCall = nil
	}
	return body.Fit(apps, room.Record())
}

func (r *request) deleteApp(q adminapi.DeleteApp) (any, error) {
	// A large fleet's sessions are ended before the command, so a conflict must be found first.
	if err := r.checkVersion(q.Name, q.Condition); err != nil {
		return nil, err
	}
	r.removing.Store(q.Name, nil)
	defer r.removing.Delete(q.Name)
	fleetEnded, err := r.endLargeFleet(q.Name)
	if err != nil {
		return nil, err
	}
	removal := &fsm.DeleteApp{Name: q.Name, IfVersion: q.IfVersion}
	state := r.Leader.State()
	if app := state.App(q.Name); app != nil && state.Level() >= fsm.Level1 {
		box := r.Mail.Describe(app.ID)
		removal.Waiting, removal.Parked = box.Messages-box.Parked, box.Parked
	}
	_, err = r.commitAudited(fsm.Command{DeleteApp: removal})
	if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Code == wire.CodeConflict && fleetEnded {
		// The state's own message would say that nothing was changed.
		return nil, wire.Errorf(wire.CodeConflict,
			"app %q was changed during its removal, so it stays, but the sessions of its endpoints have been ended", q.Name)
	}
	return nil, err
}

// checkVersion checks a condition without a command. A command that follows must check it
// again, since another change may come between the two.
func (r *request) checkVersion(app string, q adminapi.Condition) error {
	if q.IfVersion == 0 {
		return nil
	}
	if err := r.checkLevel(q.NeededFeature()); err != nil {
		return err
	}
	state, err := r.verifiedState()
	if err != nil {
		return err
	}
	if refusal, ok := errors.AsType[*fsm.Error](state.CheckVersion(app, q.IfVersion)); ok {
		return wire.Errorf(refusal.Code, "%s", refusal.Message)
	}
	return nil
}

// IsRemoving reports whether the removal of the app is under way. It must get no new
// session then, or the endpoints whose sessions have been ended would all come back.
func (s *Server) IsRemoving(app string) bool {
	_, removing := s.removing.Load(app)
	return removing
}

// In an answer that is too large, these two lists share the bytes that a frame has beyond body.Room.Record.
const instancesRoom, labelsRoom = 48 << 10, 8 << 10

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
	status.App, status.Added, status.Labels = r.describeApp(app), app.Added, r.Scheduler.LabelStats(app.ID)
	CountEndpoints(&status.Stats, state, app.ID)
	if room := r.client.Room; !room.Holds(status) {
		// Statistics give way. MayCall never does, since a client may write it back.
		status.Instances, status.Labels = fitInstances(status.Instances, instancesRoom), body.Fit(status.Labels, labelsRoom)
		half := (room.Record() - body.Size(status.App)) / 2
		status.Services, status.Callers = body.Fit(status.Services, half), body.Fit(status.Callers, half)
	}
	return status, nil
}

// fitInstances leaves out the labels and the latencies first, and then the last instances.
func fitInstances(instances []adminapi.InstanceStats, room int) []adminapi.InstanceStats {
	if body.Size(instances) > room {
		for i := range instances {
			instances[i].Labels, instances[i].Latency = nil, nil
		}
	}
	return body.Fit(instances, room)
}

func (r *request) getApps(q adminapi.AppQuery) (any, error) {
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
			status := adminapi.AppStatus{App: r.describeApp(app), Added: app.Added, Stats: r.Scheduler.Stats(app.ID)}
			CountEndpoints(&status.Stats, state, app.ID)
			if q.Brief && len(app.MayCall) > adminapi.BriefMayCall {
				status.MayCall, status.MoreMayCall = app.MayCall[:adminapi.BriefMayCall], len(app.MayCall)-adminapi.BriefMayCall
			}
			page.Apps = append(page.Apps, status)
		}
		page.Apps = body.Fit(page.Apps, r.client.Room.Page)
		page.More = len(page.Apps) < remaining
	})
	return page, nil
}

// describeApp gives MayCall as an empty list rather than nil, which JSON would omit.
// The list is the state's own, and must not be changed.
func (r *request) describeApp(app *fsm.App) adminapi.App {
	described := adminapi.App{
		Name: app.Name, ID: app.ID, PublicKey: app.PublicKey, PreviousKey: app.PreviousKey, PreviousUntil: app.PreviousUntil,
		MayCall: app.MayCall, Version: r.Leader.State().Version(app),
	}
	if app.MayCall == nil {
		described.MayCall = []string{}
	}
	r.describeRules(&described, app)
	return described
}
