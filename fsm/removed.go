package fsm

import "time"

// Clients cache the ids of an app and a service for as long as they run, and send
// only those. So from Level1 on, a pair of ids never stands for a second pair of
// names. The state remembers each removed app until its id is given out again,
// and the id's next holder takes over the service ids that were used.

// A removedApp is what is left of an app. Its JSON is part of the snapshot format.
type removedApp struct {
	Name     string    `json:"name"`
	ID       uint16    `json:"id"`
	Services []Service `json:"services,omitempty"`
	Retired  IDSet     `json:"retired,omitempty"`
	At       time.Time `json:"removed"`
	// ForgottenDeparture covers all the endpoints that it had.
	ForgottenDeparture uint32 `json:"forgotten_departure,omitempty"`
}

func (s *Snapshot) addRemovedApp(removed *removedApp) {
	s.removedApps.put(removed.ID, removed)
	s.sum.toggle(removed)
}

// rememberRemoved keeps the ids of an app that the command removes.
func (t *transaction) rememberRemoved(app *App) {
	if t.Level() >= Level1 {
		t.addRemovedApp(&removedApp{
			Name: app.Name, ID: app.ID, Services: app.Services, Retired: app.Retired, At: t.command.At.UTC(),
			ForgottenDeparture: app.ForgottenDeparture,
		})
	}
}

// inheritIDs is for a new app that is not yet stored. If it has the name of its
// id's last holder, it gets that one's services, so that cached ids go on working.
// Otherwise their ids are retired.
func (t *transaction) inheritIDs(app *App) {
	removed := t.removedApps.get(app.ID)
	if removed == nil {
		return
	}
	if removed.Name == app.Name {
		app.Services, app.Retired, app.ForgottenDeparture = removed.Services, removed.Retired, removed.ForgottenDeparture
	} else {
		app.Retired, app.IDFreed = removed.Retired.with(removed.Services), removed.At
	}
	t.removedApps.delete(app.ID)
	t.sum.toggle(removed)
}
