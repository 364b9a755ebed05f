package mailbox

import (
	"cmp"
	"maps"
	"slices"
)

// Leases returns a queue's leases by the number of their message.
func (s *State) Leases(id QueueID) map[uint64]Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, q := s.tables.find(id); q != nil {
		return maps.Clone(q.Leases)
	}
	return nil
}

// ReadLeased passes to use the messages of a queue that have a lease, in order. The queue is
// an endpoint's, or the app's own if the name is empty. It returns the Index of the state
// that it has read. The rules of Scan for use apply.
func (s *State) ReadLeased(id QueueID, name string, use func(seq uint64, lease Lease, m *Message)) (index uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := id
	if name != "" {
		stored = id.Shared()
	}
	_, q := s.tables.find(stored)
	if q == nil {
		return s.tables.Index, nil
	}
	leases := q.leasesOf(name)
	return s.tables.Index, s.report(s.read(func(r *reader) error {
		for _, seq := range slices.Sorted(maps.Keys(leases)) {
			if lease := leases[seq]; !lease.Released && (name == "" || lease.Service == id.Service()) {
				m, err := r.get(q, seq).verify()
				if err != nil {
					return err
				}
				use(seq, lease, &m)
			}
		}
		return nil
	}))
}

// Limits returns an app's limits.
func (s *State) Limits(app uint16) Limits {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.tables.Boxes[app]; b != nil {
		return b.Limits
	}
	return defaultLimits
}

// A Summary describes one mailbox.
type Summary struct {
	// Number tells the mailbox from that of an earlier app with the same id. It
	// is 0 if the mailbox was never used.
	Number uint64
	Limits Limits
	Counts
	// Parked is how many of the messages are parked.
	Parked int64
	// Queues has the queues with messages in order of id, so the parked one is first and
	// that of all endpoints is last.
	Queues []QueueSummary

	// Endpoints counts the endpoints that have messages. The next three are their share of
	// Bytes, Parked and HeldKeys. EndpointServices counts the messages that wait for them,
	// by service.
	Endpoints, EndpointBytes, EndpointParked, EndpointHeldKeys int64
	EndpointServices                                           map[int16]int64
	// LimitsRevision counts the changes of the endpoints' limits.
	LimitsRevision uint64
}

// EndpointWaiting counts the messages that wait for any endpoint.
func (s Summary) EndpointWaiting() (n int64) {
	for _, count := range s.EndpointServices {
		n += count
	}
	return n
}

// A QueueSummary describes one queue.
type QueueSummary struct {
	ID    QueueID
	Count int64 // of its messages
	// Next is the number that the next message will have.
	Next uint64
}

// Describe returns a summary of an app's mailbox. It reads no message.
func (s *State) Describe(app uint16) Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.tables.Boxes[app]
	if b == nil {
		return Summary{Limits: defaultLimits}
	}
	summary := Summary{Number: b.Number, Limits: b.Limits, Counts: b.Counts}
	for service, q := range b.Queues {
		if q.Count > 0 {
			summary.Queues = append(summary.Queues, QueueSummary{Queue(app, service), q.Count, q.Next})
			if service == Parked {
				summary.Parked = q.Count
			}
		}
	}
	slices.SortFunc(summary.Queues, func(a, b QueueSummary) int { return cmp.Compare(a.ID, b.ID) })
	if e := b.Endpoints; e != nil {
		summary.Endpoints, summary.EndpointBytes, summary.EndpointParked, summary.EndpointHeldKeys = e.Count, e.Bytes, e.Parked, e.HeldKeys
		summary.EndpointServices, summary.LimitsRevision = maps.Clone(e.Services), e.Revision
	}
	return summary
}

// Apps returns the apps that have a mailbox, in order.
func (s *State) Apps() []uint16 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.tables.Boxes))
}

// Messages returns the number of messages in all mailboxes.
func (s *State) Messages() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	var n int64
	for _, b := range s.tables.Boxes {
		n += b.Messages
	}
	return n
}

// ServicesWithMessages returns the services of an app that have a waiting or a
// parked message, or are the fallback of a waiting one. It misses none that was stored
// before the call and still is, though commands go on while it scans the parked ones.
func (s *State) ServicesWithMessages(app uint16) (map[int16]bool, error) {
	const scanSize = 512
	services := s.fallbackServices(app)
	for cursor := uint64(0); ; {
		// When no message has been parked since the scan, the rest are in these queues.
		box := s.Describe(app)
		queues := box.Queues
		if len(queues) == 0 || queues[0].ID.Service() != Parked || queues[0].Next <= cursor {
			for _, q := range queues {
				services[q.ID.Service()] = true
			}
			for service := range box.EndpointServices {
				services[service] = true
			}
			return services, nil
		}
		for more := true; more; {
			var err error
			seen := 0
			cursor, more, err = s.Scan(Queue(app, Parked), cursor, func(_ uint64, m *Message) bool {
				services[m.Service] = true
				seen++
				return seen < scanSize
			})
			if err != nil {
				return nil, err
			}
		}
	}
}

// fallbackServices returns the services of an app that are the fallback of a waiting message.
func (s *State) fallbackServices(app uint16) map[int16]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	services := map[int16]bool{}
	for _, b := range s.tables.Boxes {
		if b.Endpoints == nil {
			continue
		}
		for id := range b.Endpoints.Fallbacks {
			if id.App() == app {
				services[id.Service()] = true
			}
		}
	}
	return services
}
