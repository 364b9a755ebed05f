package wire

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/names"
)

// FeatureSteering says that a leader knows a login's Steering, and the SelectHeader.
const FeatureSteering = "steering"

// These bound a slow start.
const (
	MinSlowStart = time.Second
	MaxSlowStart = time.Hour
)

// Steering is the part of a Login that bears on which instance gets a call.
type Steering struct {
	// Labels describe the session. A caller's count only for their names.ZoneLabel.
	Labels map[string]string `json:"labels,omitempty"`
	// Standby has the instance get calls only while no other is connected and well.
	Standby bool `json:"standby,omitempty"`
	// SlowStartMS is the time over which the instance's share of calls grows to the whole.
	SlowStartMS int64 `json:"slow_start_ms,omitempty"`
}

// HasSteering reports whether a leader needs FeatureSteering to honor the login.
func (s *Steering) HasSteering() bool { return len(s.Labels) > 0 || s.Standby || s.SlowStartMS != 0 }

// CheckSteering says why a login cannot have these settings. An instance is a session that has
// services and is not an endpoint's.
func (s *Steering) CheckSteering(isInstance bool) error {
	var err error
	switch {
	case !isInstance && (s.Standby || s.SlowStartMS != 0):
		err = errors.New("standby and slow start are for an instance with services, and not for a consumer or an endpoint")
	case s.SlowStartMS != 0 && (s.SlowStartMS < MinSlowStart.Milliseconds() || s.SlowStartMS > MaxSlowStart.Milliseconds()):
		err = fmt.Errorf("a slow start of %d ms is not between 1 s and 1 h", s.SlowStartMS)
	}
	return cmp.Or(err, names.CheckLabels(s.Labels))
}

// SelectHeader has the labels that a call's instance must have, as "version=2,zone=a". It
// may stand anywhere among the headers, and the router takes it off.
const SelectHeader = "soe-select"

// CutSelector returns the value of the first SelectHeader, and a copy of h without any. If
// there is none, it returns h itself.
func CutSelector(h Headers) (value []byte, rest Headers, found bool) {
	for after := h; len(after) > 0; {
		name, value, next, ok := after.cut()
		if !ok {
			break
		}
		if string(name) == SelectHeader {
			return value, appendWithoutSelectors(slices.Clone(h[:len(h)-len(after)]), next), true
		}
		after = next
	}
	return nil, h, false
}

func appendWithoutSelectors(dst, h Headers) Headers {
	for name, value := range h.All() {
		if string(name) != SelectHeader {
			dst, _ = dst.Add(string(name), string(value)) // they fitted before
		}
	}
	return dst
}
