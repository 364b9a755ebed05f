package console

import (
	"cmp"

	"github.com/soe-router/soe/client/admin"
)

type dispatcherQuery struct {
	Offset  int  `query:"offset" doc:"How many entries to skip."`
	Limit   int  `query:"limit" doc:"How many to give: all by default, and at most 1000."`
	Stopped bool `query:"stopped" doc:"Include those that have stopped."`
}

func (c *Console) listDispatchers(r *request, q dispatcherQuery) (admin.DispatcherList, error) {
	read := r.admin.Dispatchers
	if q.Stopped {
		read = r.admin.AllDispatchers
	}
	list, err := read(r.listContext())
	if err != nil {
		return list, err
	}
	list.Dispatchers, err = pageOf(list.Dispatchers, paging{q.Offset, cmp.Or(q.Limit, maxPageSize)})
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
