package calllog

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// A Filter is an adminapi.CallFilter that has been checked. The zero value matches every call.
type Filter struct {
	adminapi.CallFilter
	endpoint string // split off App
}

// NewFilter says what is wrong with a filter that no call could match.
func NewFilter(q adminapi.CallFilter) (Filter, error) {
	f := Filter{CallFilter: q}
	f.endpoint, f.App = names.SplitAddress(q.App)
	f.Trace = wire.TraceID(q.Trace)
	switch {
	case q.Trace != "" && f.Trace == "":
		return f, fmt.Errorf("%s is neither a trace id of 32 hexadecimal digits nor a traceparent header", excerpt.Quote(q.Trace))
	case q.ID != "" && !wire.IsCallID(q.ID):
		return f, fmt.Errorf("%s is not the id of a call, such as 4503599627370496-17", excerpt.Quote(q.ID))
	case q.App != "" && f.App == "":
		return f, fmt.Errorf("%s names no app", excerpt.Quote(q.App))
	case q.Instance < 0 || q.Instance > math.MaxUint8:
		return f, fmt.Errorf("the instance, %d, is not between 1 and %d", q.Instance, math.MaxUint8)
	case q.MinMicros < 0:
		return f, fmt.Errorf("the least time of a call, %d µs, is negative", q.MinMicros)
	case max(len(q.App), len(q.Caller), len(q.Service), len(q.Outcome)) > 2*wire.MaxUnsentText:
		return f, fmt.Errorf("a name in the filter has over %d bytes", 2*wire.MaxUnsentText)
	}
	return f, nil
}

func (f *Filter) matches(r *adminapi.CallRecord) bool {
	return cmp.Or(f.App, r.App) == r.App && cmp.Or(f.endpoint, r.Endpoint) == r.Endpoint &&
		cmp.Or(f.Service, r.Service) == r.Service && cmp.Or(uint8(f.Instance), r.Instance) == r.Instance &&
		cmp.Or(f.ID, r.ID) == r.ID && cmp.Or(f.Trace, r.TraceID) == r.TraceID &&
		(!f.Failed || r.FailedBy != "") && (!f.Slow || r.Slow) && micros(r) >= f.MinMicros &&
		f.matchesOutcome(r) && f.matchesCaller(r)
}

func (f *Filter) matchesOutcome(r *adminapi.CallRecord) bool {
	return f.Outcome == "" || f.Outcome == r.Outcome || f.Outcome == ByProvider && r.FailedBy == ByProvider
}

// matchesCaller lets an app stand for its endpoints too.
func (f *Filter) matchesCaller(r *adminapi.CallRecord) bool {
	if f.Caller == "" || f.Caller == r.Caller {
		return true
	}
	return r.Caller[strings.LastIndexByte(r.Caller, '@')+1:] == f.Caller
}

// onlyNotable reports whether the filter matches only calls that the scheduler adds in any case.
func (f *Filter) onlyNotable() bool { return f.Failed || f.Slow || f.Outcome != "" && f.Outcome != OK }
