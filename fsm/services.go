package fsm

import (
	"slices"

	"github.com/soe-router/soe/internal/names"
)

func (t *transaction) nameServices(c *NameServices) error {
	app := t.App(c.App)
	if app == nil {
		return noSuchApp(c.App)
	}
	var offers []Offer
	for _, name := range distinct(c.Names) {
		offers = append(offers, Offer{Name: name})
	}
	updated, err := withServices(app, offers)
	if err != nil {
		return err
	}
	if updated != app {
		t.changeApp(updated)
	}
	t.result.Apps = []*App{updated}
	return nil
}

// withServices fills in the offers' ids. It returns a copy of the app that has
// all of their names, or the app itself if it has them already.
func withServices(app *App, offers []Offer) (*App, error) {
	if len(offers) == 0 {
		return app, nil
	}
	ids := make(map[string]int16, len(app.Services))
	nameOf := make(map[int16]string, len(app.Services))
	for _, s := range app.Services {
		ids[s.Name], nameOf[s.ID] = s.ID, s.Name
	}

	// Offers that pin an id are checked first, so that it is not given to another name.
	offered, total := make(map[string]bool, len(offers)), len(app.Services)
	for _, o := range offers {
		if err := badRequest(names.CheckService(o.Name)); err != nil {
			return nil, err
		}
		switch known := ids[o.Name]; {
		case offered[o.Name]:
			return nil, refuse(CodeBadRequest, "service %q is listed twice", o.Name)
		case o.ID < 0:
			return nil, refuse(CodeBadRequest, "service %q asks for id %d; use 1 to 32767", o.Name, o.ID)
		case known != 0 && o.ID != 0 && o.ID != known:
			return nil, refuse(CodeConflict, "service %q of app %q has id %d, not %d", o.Name, app.Name, known, o.ID)
		case known == 0 && nameOf[o.ID] != "":
			return nil, refuse(CodeConflict, "service id %d of app %q belongs to %q, not %q", o.ID, app.Name, nameOf[o.ID], o.Name)
		case known == 0:
			total++
			if total > MaxServices {
				return nil, refuse(CodeLimit, "app %q cannot have the service %q: the limit is %d service names", app.Name, o.Name, MaxServices)
			}
			if o.ID != 0 {
				nameOf[o.ID] = o.Name
			}
		}
		offered[o.Name] = true
	}

	var added []Service
	free := int16(1)
	for i := range offers {
		o := &offers[i]
		if id := ids[o.Name]; id != 0 {
			o.ID = id
			continue
		}
		for ; o.ID == 0; free++ {
			if nameOf[free] == "" {
				o.ID = free
			}
		}
		added = append(added, Service{Name: o.Name, ID: o.ID})
	}
	if added == nil {
		return app, nil
	}
	changed := *app
	changed.Services = slices.Concat(app.Services, added)
	return &changed, nil
}
