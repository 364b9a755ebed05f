package admin

import (
	"cmp"
	"slices"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/calllog"
)

// defaultCalls is the length of a list of calls whose request names none.
const defaultCalls = 50

// getCalls lists or follows the call log. That is the leader's own, so it needs no quorum.
func (r *request) getCalls(q adminapi.CallQuery) (any, error) {
	filter, err := calllog.NewFilter(q.CallFilter)
	if err != nil {
		return nil, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	if err := body.CheckRange("limit", q.Limit, 0, calllog.Capacity); err != nil {
		return nil, err
	}
	var answer adminapi.Calls
	r.RunListing(func() {
		if q.Follow {
			answer.CallPage, answer.Cursor, err = r.Calls.Follow(r.Leader.State().Term(), filter, q.Cursor, q.Limit)
		} else {
			answer.CallPage = r.Calls.List(filter, cmp.Or(q.Limit, defaultCalls))
		}
		fitNewest(&answer.CallPage, r.client.Room)
	})
	return answer, err
}

// fitNewest leaves out the oldest calls that do not fit a frame.
func fitNewest(page *adminapi.CallPage, room body.Room) {
	slices.Reverse(page.Calls)
	kept := body.Fit(page.Calls, room.Record())
	slices.Reverse(kept)
	page.Omitted += uint64(len(page.Calls) - len(kept))
	page.Calls = kept
}
