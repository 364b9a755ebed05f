package fsm

import (
	"slices"

	"github.com/soe-router/soe/fsm/mailbox"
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
		if err := t.CheckCallerRoom(app, len(updated.Services)-len(app.Services)); err != nil {
			return err
		}
		t.changeApp(updated)
	}
	t.result.Apps = []*App{updated}
	return nil
}

// CheckCallerRoom returns an *Error unless callers may give an app so many more
// service names. From Level1 on, the services that instances offer have a room of
// their own, which callers cannot use up.
func (s *Snapshot) CheckCallerRoom(app *App, added int) error {
	switch total := len(app.Services) + added; {
	case s.Level() == Level0:
		return checkServiceCount(app, total)
	case total+app.Retired.len() > maxCallerIDs:
		return refuse(CodeLimit, "app %q has used so many service ids that only its providers may add names: the limit for callers is %d", app.Name, maxCallerIDs)
	case total > MaxServices && len(s.UnofferedServices(app))+added > MaxServices:
		return refuse(CodeLimit, "app %q has too many service names that no instance provides: the limit is %d; purge the messages for mistaken names, which `soe mailbox list` shows", app.Name, MaxServices)
	}
	return nil
}

// checkProviderRoom checks a login that turns app into updated, and may end the session evicted.
func (s *Snapshot) checkProviderRoom(app, updated *App, offers []Offer, evicted *Session) error {
	if len(offers) == 0 || len(updated.Services) <= MaxServices {
		return nil
	}
	if s.Level() == Level0 {
		// The first release refuses only a login that adds a name. An app can be over
		// the limit already, if that release has restored a backup made at Level1.
		if len(updated.Services) == len(app.Services) {
			return nil
		}
		return checkServiceCount(app, len(updated.Services))
	}
	offered := s.offeredIDs(app, evicted)
	for _, o := range offers {
		offered[o.ID] = true
	}
	return checkServiceCount(app, len(offered))
}

// CheckEndpointOffers returns how many service names a new session of an endpoint would
// add to its app. It returns an *Error if the endpoint's sessions would then offer more
// than limit services, or would take ids or room that the app's instances may need.
func (s *Snapshot) CheckEndpointOffers(app *App, session *Session, limit int) (added int, err error) {
	address, offered := names.JoinAddress(session.Endpoint, app.Name), map[string]bool{}
	for _, offer := range session.Services {
		offered[offer.Name] = true
	}
	if e := s.Endpoint(app.ID, session.Endpoint); e != nil && session.Several {
		replaced := s.ReplacedBy(session)
		for _, id := range e.Sessions {
			if other := s.Session(id); other != nil && !slices.Contains(replaced, other) {
				for _, offer := range other.Services {
					offered[offer.Name] = true
				}
			}
		}
	}
	if len(offered) > limit {
		return 0, refuse(CodeLimit, "%s cannot offer %d services: with an endpoint's key the limit is %d", address, len(offered), limit)
	}

	firstOffers := 0 // of services that no endpoint offers yet
	for _, offer := range session.Services {
		i := slices.IndexFunc(app.Services, func(known Service) bool { return known.Name == offer.Name })
		switch {
		case i < 0 && offer.ID != 0:
			return 0, refuse(CodeBadRequest, "service %q asks for id %d, but an endpoint's key cannot choose the id of a new service", offer.Name, offer.ID)
		case i < 0:
			added++
			firstOffers++
		case s.endpointOffers.get(keyOfOffer(app.ID, app.Services[i].ID)) == 0:
			firstOffers++
		}
	}
	if firstOffers > 0 && s.countEndpointServices(app.ID)+firstOffers > maxEndpointOffers {
		return 0, refuse(CodeLimit, "the endpoints of app %q have reached the limit of %d different services", app.Name, maxEndpointOffers)
	}
	if added > 0 && len(app.Services)+added+app.Retired.len() > maxCallerIDs {
		return 0, refuse(CodeLimit, "app %q has used so many service ids that only its own key may add names: the limit for endpoints is %d", app.Name, maxCallerIDs)
	}
	return added, nil
}

// countEndpointServices counts the different services that the app's endpoints offer.
func (s *Snapshot) countEndpointServices(app uint16) (count int) {
	for range s.endpointOffers.between(keyOfOffer(app, 0), keyOfOffer(app+1, 0)) {
		count++
	}
	return count
}

func checkServiceCount(app *App, count int) error {
	if count > MaxServices {
		return refuse(CodeLimit, "app %q cannot have %d services: the limit is %d service names", app.Name, count, MaxServices)
	}
	return nil
}

// offeredIDs returns the services of an app's instances and endpoints, but for the session except, which may be nil.
func (s *Snapshot) offeredIDs(app *App, except *Session) map[int16]bool {
	offered := map[int16]bool{}
	for _, service := range app.Services {
		if s.endpointOffers.get(keyOfOffer(app.ID, service.ID)) > 0 {
			offered[service.ID] = true
		}
	}
	for session := range s.Instances(app.ID) {
		if session == except {
			continue
		}
		for _, o := range session.Services {
			offered[o.ID] = true
		}
	}
	return offered
}

// UnofferedServices returns the app's services that no session offers, oldest first.
func (s *Snapshot) UnofferedServices(app *App) []Service {
	offered := s.offeredIDs(app, nil)
	return slices.DeleteFunc(slices.Clone(app.Services), func(service Service) bool { return offered[service.ID] })
}

func (t *transaction) freeServices(c *FreeServices) {
	app := t.AppByID(c.App)
	if app == nil {
		return
	}
	offered, listed := t.offeredIDs(app, nil), slices.Sorted(slices.Values(c.IDs))
	var kept, freed []Service
	for _, service := range app.Services {
		if _, found := slices.BinarySearch(listed, service.ID); found && !offered[service.ID] {
			freed = append(freed, service)
			t.change.FreedQueues = append(t.change.FreedQueues, mailbox.Queue(app.ID, service.ID))
		} else {
			kept = append(kept, service)
		}
	}
	if freed != nil {
		changed := *app
		changed.Services, changed.Retired = kept, app.Retired.with(freed)
		t.changeApp(&changed)
	}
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
	offered, total := make(map[string]bool, len(offers)), len(app.Services)+app.Retired.len()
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
		case known == 0 && app.Retired.Has(o.ID):
			return nil, refuse(CodeConflict, "service %q of app %q cannot have id %d, which clients may have cached for another name", o.Name, app.Name, o.ID)
		case known == 0:
			total++
			if total > maxServiceID {
				return nil, refuse(CodeLimit, "app %q cannot have the service %q: it has used all %d service ids; remove the app, and add it with another id", app.Name, o.Name, maxServiceID)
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
			if nameOf[free] == "" && !app.Retired.Has(free) {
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
