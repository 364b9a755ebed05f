package router

import (
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// minIdle is how long a service must have been unused before its name is freed.
	// It covers the time from a RELOAD to its call, and from a failover to the resends.
	minIdle = 5 * time.Second
	// keptNames is how many of the names without a provider are never freed. They
	// are the oldest, since those are the likeliest to be real and cached.
	keptNames = fsm.MaxServices / 2
)

// nameServices gives ids to an app's services, for a caller. It commits only if the
// app exists and one of the names is new. It refuses what the state would, since a
// refused command fills the log too.
func (t *term) nameServices(caller *session, name string, services []string) error {
	slices.Sort(services)
	services = slices.Compact(services)
	app, added := t.newServices(name, services)
	if len(added) == 0 {
		return nil
	}
	if err := checkServices(name, added); err != nil {
		return err
	}
	return t.quotas.addServiceNames(caller.client(), caller.attachment.Load().key, len(added), func() error {
		return t.commitNames(app, added)
	})
}

// commitNames gives ids to sorted names that are new, and makes room for them if it must.
func (t *term) commitNames(app *fsm.App, added []string) error {
	if full := t.state().CheckCallerRoom(app, len(added)); full != nil {
		if err := t.freeServices(app.ID, len(added)); err != nil {
			return err
		}
		app, added = t.newServices(app.Name, added)
		if len(added) == 0 {
			return nil
		}
		if err := t.state().CheckCallerRoom(app, len(added)); err != nil {
			return clusterError(err)
		}
	}
	_, err := t.commit(fsm.Command{NameServices: &fsm.NameServices{App: app.Name, Names: added}})
	return err
}

// newServices returns an app, and those of the sorted names that have no id in it.
// Both are nil if there is no such app.
func (t *term) newServices(name string, sorted []string) (app *fsm.App, added []string) {
	app = t.state().App(name)
	if app == nil || len(sorted) == 0 {
		return app, nil
	}
	known := make([]bool, len(sorted))
	for _, service := range app.Services {
		if i, found := slices.BinarySearch(sorted, service.Name); found {
			known[i] = true
		}
	}
	for i, service := range sorted {
		if !known[i] {
			added = append(added, service)
		}
	}
	return app, added
}

// checkServices checks the service names of one request, whatever the state holds.
func checkServices(app string, services []string) error {
	for i, name := range services {
		if err := names.CheckService(name); err != nil {
			return wire.Errorf(wire.CodeBadRequest, "%v", err)
		}
		if i >= fsm.MaxServices {
			return wire.Errorf(wire.CodeLimit, "app %s cannot have the service %q: the limit is %d service names", excerpt.Quote(app), name, fsm.MaxServices)
		}
	}
	return nil
}

// freeServices frees an app's unused service names, if it lacks the room for so
// many more without a provider. It does so only then, because the next call of a
// client that has cached a freed name's id fails. The error is overloaded if
// waiting may help, which makes clients ask again.
func (t *term) freeServices(id uint16, wanted int) error {
	state := t.state()
	app := state.AppByID(id)
	if app == nil || state.Level() < fsm.Level1 || len(app.Services)+wanted <= fsm.MaxServices {
		return nil
	}
	unoffered := state.UnofferedServices(app)
	if len(unoffered)+wanted <= fsm.MaxServices {
		return nil
	}
	errBusy := wire.Errorf(wire.CodeOverloaded, "app %q has too many service names that no instance provides; the unused ones are being freed", app.Name)
	_, underWay := t.freeing.LoadOrStore(id, nil)
	if underWay {
		return errBusy
	}
	defer t.freeing.Delete(id)

	since := time.Since(t.router.started) - minIdle
	idle, recent := t.scheduler.UnusedServices(id, since)
	withMessages, err := t.mail.mailboxes.ServicesWithMessages(id)
	if err != nil {
		return err
	}
	var ids []int16
	mayHelp := false
	for _, service := range unoffered[min(keptNames, len(unoffered)):] {
		if idle[service.ID] && !withMessages[service.ID] {
			ids = append(ids, service.ID)
		}
		mayHelp = mayHelp || recent[service.ID] && !withMessages[service.ID]
	}
	freed, err := t.commitFreed(id, ids, since)
	if err == nil && mayHelp && len(unoffered)-freed+wanted > fsm.MaxServices {
		return errBusy
	}
	return err
}

// commitFreed frees those of the services that are still unused, and says how many
// that were. It has no timeout, since they must take no post for as long as the
// command may take effect.
func (t *term) commitFreed(app uint16, ids []int16, since time.Duration) (int, error) {
	closed, reopen := t.scheduler.CloseServices(app, ids, since)
	if len(closed) == 0 {
		return 0, nil
	}
	defer reopen()
	_, err := t.commitUntil(t.ctx, fsm.Command{FreeServices: &fsm.FreeServices{App: app, IDs: closed}})
	return len(closed), err
}
