package console

import "github.com/soe-router/soe/client/admin"

func (c *Console) listDispatchers(r *request, _ none) (admin.DispatcherList, error) {
	list, err := r.admin.Dispatchers(r.ctx)
	if r.role == roleAdmin {
		return list, err
	}
	// These reasons may quote messages, which are the users' data.
	for i := range list.Dispatchers {
		d := &list.Dispatchers[i]
		if d.LastInvalid = ""; d.Script != nil && d.Script.Refused != "" {
			d.Script.Refused = "the reason needs the admin key"
		}
	}
	return list, err
}
