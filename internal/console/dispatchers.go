package console

import "github.com/soe-router/soe/client/admin"

func (c *Console) listDispatchers(r *request, _ none) (admin.DispatcherList, error) {
	return r.admin.Dispatchers(r.ctx)
}
