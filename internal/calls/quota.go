package calls

import "github.com/soe-router/soe/internal/names"

// quotas count a dedupCache's records by who has made the calls, so that nobody crowds out
// the others. An app's sessions without a name share one limit, and its endpoints another.
// Endpoints are trusted less, so once half of theirs is in use, each gets only a share of it.
type quotas map[quotaID]*quota

// endpointShareDivisor gives an endpoint's share of the limit.
const endpointShareDivisor = 256

// A quotaID has the name of an endpoint, or names.AllEndpoints for all of the app's
// together, or no name for the app's other sessions.
type quotaID struct {
	app      uint16
	endpoint string
}

// A quota exists while it has records.
type quota struct {
	id      quotaID
	records int
}

// take counts one more record of a caller and returns its quota, or nil if it has no room.
func (qs quotas) take(app uint16, endpoint string, limit int) *quota {
	own, fleet := quotaID{app, endpoint}, quotaID{app, names.AllEndpoints}
	if endpoint == "" {
		if qs.used(own) >= limit {
			return nil
		}
		return qs.add(own, 1)
	}
	overShare := qs.used(fleet) >= limit/2 && qs.used(own) >= max(limit/endpointShareDivisor, 1)
	if overShare || qs.used(fleet) >= limit {
		return nil
	}
	qs.add(fleet, 1)
	return qs.add(own, 1)
}

// release undoes take.
func (qs quotas) release(q *quota) {
	qs.add(q.id, -1)
	if q.id.endpoint != "" {
		qs.add(quotaID{q.id.app, names.AllEndpoints}, -1)
	}
}

func (qs quotas) used(id quotaID) int {
	if q := qs[id]; q != nil {
		return q.records
	}
	return 0
}

func (qs quotas) add(id quotaID, n int) *quota {
	q := qs[id]
	if q == nil {
		q = &quota{id: id}
		qs[id] = q
	}
	q.records += n
	if q.records == 0 {
		delete(qs, id)
	}
	return q
}
