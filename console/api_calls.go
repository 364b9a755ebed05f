package console

import (
	"slices"

	"github.com/soe-router/soe/client/admin"
)

type callQuery struct {
	App      string `query:"app" doc:"Only calls to this app, or to NAME@APP."`
	Caller   string `query:"caller" doc:"Only calls from this app, or from NAME@APP."`
	Service  string `query:"service"`
	Instance uint16 `query:"instance"`
	Failed   bool   `query:"failed"`
	Outcome  string `query:"outcome" doc:"ok, an error's code, or provider for any error of a provider."`
	Slow     bool   `query:"slow" doc:"Only calls that reached the leader's threshold."`
	MinMS    int32  `query:"min_ms" doc:"Only calls that took at least so long."`
	ID       string `query:"id"`
	Trace    string `query:"trace" doc:"A trace id, or a whole traceparent header."`
	Limit    int    `query:"limit" doc:"How many to give: 50 by default, and at most 1000."`
}

type callList struct {
	Calls  []admin.CallRecord `json:"calls" doc:"The newest first."`
	Total  int                `json:"total" doc:"Of the calls that match and that the leader keeps."`
	Leader string             `json:"leader"`
	SlowMS float64            `json:"slow_ms" doc:"The time from which the leader counts a call as slow."`
}

func (c *Console) listCalls(r *request, q callQuery) (callList, error) {
	size, err := pageSize(q.Limit)
	if err != nil {
		return callList{}, err
	}
	page, err := r.admin.Calls(r.ctx, admin.CallFilter{
		App: q.App, Caller: q.Caller, Service: q.Service, Instance: int(q.Instance), Failed: q.Failed, Outcome: q.Outcome,
		Slow: q.Slow, MinMicros: 1000 * int64(q.MinMS), ID: q.ID, Trace: q.Trace,
	}, size)
	slices.Reverse(page.Calls)
	return callList{
		Calls: orEmpty(page.Calls), Total: len(page.Calls) + int(page.Omitted), Leader: page.Leader, SlowMS: float64(page.SlowMicros) / 1000,
	}, err
}
