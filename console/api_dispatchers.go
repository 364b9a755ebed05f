package console

import "github.com/soe-router/soe/client/admin"

func (c *Console) listDispatchers(r *request, _ none) (admin.DispatcherList, error) {
	list, err := r.admin.Dispatchers(r.ctx)
	if r.role == roleAdmin {
		return list, err
	}
	// These reasons may quote messages, which a viewer must not see.
	for i := range list.Dispatchers {
		d := &list.Dispatchers[i]
		d.LastInvalid = ""
		if d.Script != nil && d.Script.Refused != "" {
			d.Script.Refused = "the reason needs the admin key"
		}
	}
	return list, err
}
