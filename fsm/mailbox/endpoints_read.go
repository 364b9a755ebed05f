package mailbox

import (
	"maps"
	"strings"
)

// These methods read the queues of single endpoints. A QueueID and a name together name
// such a queue. [State.Read] and an [Op] take the [QueueID.Shared] of its id.

// findEndpoints returns a nil endpointTables if no endpoint of the app ever had a message or a limit.
func (t *tables) findEndpoints(app uint16) (*box, *endpointTables) {
	if b := t.Boxes[app]; b != nil {
		return b, b.Endpoints
	}
	return &box{Limits: defaultLimits}, nil
}

// EndpointLimits returns the limits that hold for an endpoint, or with the empty name
// for each that has none of its own.
func (s *State) EndpointLimits(app uint16, name string) Limits {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, _ := s.tables.findEndpoints(app)
	return b.endpointLimits(name)
}

// ChangedLimits returns what makes an app's limits, and those of its endpoints that have
// none of their own, differ from the defaults. The other limits are 0.
func (s *State) ChangedLimits(app uint16) (own, endpoints Limits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, e := s.tables.findEndpoints(app)
	if e != nil {
		endpoints = e.Defaults
	}
	l, usual := b.Limits, defaultLimits
	return Limits{
		unless(l.Messages, usual.Messages), unless(l.Bytes, usual.Bytes),
		unless(l.Age, usual.Age), unless(l.Timeout, usual.Timeout), unless(l.Backoff, usual.Backoff),
		unless(l.Attempts, defaultAttempts), unless(l.Hold, HoldNothing),
	}, endpoints
}

// unless returns value, or zero if that is the usual one.
func unless[T comparable](value, usual T) (changed T) {
	if value != usual {
		changed = value
	}
	return changed
}

// OwnLimits returns the limits that were set for single endpoints of an app, with 0 for
// those that were not. They are the same as long as Summary.LimitsRevision is.
func (s *State) OwnLimits(app uint16) map[string]Limits {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, e := s.tables.findEndpoints(app); e != nil {
		return maps.Clone(e.Limits)
	}
	return nil
}

// LongBacklogs counts, by name, the waiting messages of those of an app's endpoints that
// have LongBacklog or more. It looks at no other endpoint.
func (s *State) LongBacklogs(app uint16) map[string]int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, e := s.tables.findEndpoints(app); e != nil {
		return maps.Clone(e.Long)
	}
	return nil
}

// EndpointLeases returns the leases of an endpoint, for all its services, by the number
// of their message.
func (s *State) EndpointLeases(app uint16, name string) map[uint64]Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, e := s.tables.findEndpoints(app); e != nil {
		return maps.Clone(e.Leases[name])
	}
	return nil
}

// DescribeEndpoint returns a summary of an endpoint's part of its app's mailbox, by one
// look-up. Of the Counts it has Messages, Bytes and HeldKeys, and the whole mailbox's Posted.
func (s *State) DescribeEndpoint(app uint16, name string) (Summary, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, e := s.tables.findEndpoints(app)
	summary := Summary{Number: b.Number, Limits: b.endpointLimits(name), Counts: Counts{Posted: b.Posted}}
	if e == nil || e.Count == 0 {
		return summary, nil
	}
	return summary, s.report(s.read(func(r *reader) error {
		held, err := e.backlog(r, heldKeysKey(name))
		if err != nil {
			return err
		}
		summary.HeldKeys = held.messages()
		found, err := e.backlog(r, backlogKey(name))
		summary.Messages, summary.Bytes, summary.Parked = found.messages(), found.bytes, found.parked()
		for _, q := range found.queues {
			id := Queue(app, q.service)
			summary.Queues = append(summary.Queues, QueueSummary{id, q.count, b.Queues[id.Shared().Service()].Next})
		}
		return err
	}))
}

// EndpointsWithMessages returns up to limit names of an app's endpoints that have a waiting
// or a parked message. They are in order, and come after the given one.
func (s *State) EndpointsWithMessages(app uint16, after string, limit int) (names []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, e := s.tables.findEndpoints(app)
	if e == nil {
		return nil, nil
	}
	err = s.read(func(r *reader) error {
		// Each name takes a search of its own, which passes over the keys of its messages.
		for found := true; found && len(names) < limit; {
			found = false
			e.index.ascend(r, max(after+"\x01", firstName), func(key string, _ []byte) bool {
				after, _, _ = strings.Cut(key, "\x00")
				names, found = append(names, after), true
				return false
			})
		}
		return nil
	})
	return names, s.report(err)
}

// ScanEndpoint is Scan for a queue of an endpoint, or of the app itself if the name is empty.
func (s *State) ScanEndpoint(id QueueID, name string, from uint64, use func(seq uint64, m *Message) bool) (next uint64, more bool, err error) {
	if name == "" {
		return s.Scan(id, from, use)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	b, q := s.tables.find(id.Shared())
	if q == nil || b.Endpoints == nil {
		return from, false, nil
	}
	next = q.Next
	prefix := queuePrefix(name, id.Service())
	err = s.scanIndex(b, q, prefix, keyWithSeq(prefix, from), func(seq uint64, m *Message) bool {
		more = !use(seq, m)
		if more {
			next = seq + 1
		}
		return !more
	})
	return next, more, err
}

// ScanFallbacks passes to use the messages that wait for an app's endpoints and have a
// fallback, until use returns false. They come in order of FallbackAt and then of number,
// starting at the given pair. The rules of Scan for use apply.
func (s *State) ScanFallbacks(app uint16, at int64, seq uint64, use func(seq uint64, m *Message) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, q := s.tables.find(Queue(app, Endpoints))
	if q == nil || b.Endpoints == nil {
		return nil
	}
	return s.scanIndex(b, q, fallbackPrefix, fallbackKey(at, seq), use)
}

// scanIndex passes to use the messages of q whose keys in the index have the prefix,
// starting at the key from. s.mu must be held.
func (s *State) scanIndex(b *box, q *queue, prefix, from string, use func(seq uint64, m *Message) bool) error {
	return s.report(s.read(func(r *reader) (err error) {
		var m Message
		b.Endpoints.index.ascend(r, from, func(key string, _ []byte) (ok bool) {
			if !strings.HasPrefix(key, prefix) {
				return false
			}
			seq := seqOfKey(key)
			m, ok = r.get(q, seq).parse()
			if !ok || prefix != fallbackPrefix && !strings.HasPrefix(key, backlogKey(string(m.Endpoint))) {
				err = damaged("the index of endpoints does not match their messages")
				return false
			}
			if q.service != Parked {
				m.HeldBy = b.heldBy(r, seq, &m)
			}
			return use(seq, &m)
		})
		return err
	}))
}
