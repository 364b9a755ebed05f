package mailbox

// A reader sees the stored records through the changes that are not yet written.
// It is used under the state's lock, so that no flush ends in between, or else
// on an export's copies of the queues.
type reader struct {
	storage Storage // nil for a state in memory
	view    Reader  // opened at first need, since most reads are served from memory
	err     error
	// holders has the first holders that it has looked up, by their holdersKey.
	holders map[string]holder
}

// read calls use with a reader. s.mu must be held.
func (s *State) read(use func(*reader) error) error {
	r := &reader{storage: s.storage}
	err := s.guard(func() error { return use(r) })
	r.close()
	if r.err != nil {
		return r.err
	}
	return err
}

// open returns the view of the storage. That is nil if there is no storage, or
// if it failed, which sets r.err.
func (r *reader) open() Reader {
	if r.view == nil && r.storage != nil && r.err == nil {
		r.view, r.err = r.storage.View()
	}
	if r.err != nil {
		return nil
	}
	return r.view
}

func (r *reader) close() {
	if r.view != nil {
		r.view.Close()
		r.view = nil
	}
}

// get returns a record, or nil if the queue has none with that number.
func (r *reader) get(q *queue, seq uint64) record {
	switch _, deleted := q.deleted[seq]; {
	case deleted:
		return q.restored.get(seq)
	case seq >= q.Next:
		return nil
	case seq >= q.base:
		return q.added[seq-q.base]
	}
	if view := r.open(); view != nil {
		return view.Get(q.name, seq)
	}
	return nil
}

// scan passes a queue's records to use in order, starting at the number from,
// until use returns false.
func (r *reader) scan(q *queue, from uint64, use func(uint64, record) bool) {
	more := true
	r.scanAdded(q, from, func(seq uint64, added record) bool {
		more = q.restored.scan(from, seq, use) && use(seq, added)
		from = seq + 1
		return more
	})
	if more {
		q.restored.scan(from, q.Next, use)
	}
}

// scanAdded is scan without the restored records that the storage lacks. The stored records
// come before the unwritten ones.
func (r *reader) scanAdded(q *queue, from uint64, use func(uint64, record) bool) {
	more := true
	if from < q.base {
		if view := r.open(); view != nil {
			view.Scan(q.name, from, func(seq uint64, stored []byte) bool {
				if seq >= q.base {
					return false // a flush that has not ended yet has written it
				}
				if _, deleted := q.deleted[seq]; !deleted {
					more = use(seq, stored)
				}
				return more
			})
		}
	}
	for seq := max(from, q.base); more && seq < q.Next; seq++ {
		if added := q.added[seq-q.base]; added != nil {
			more = use(seq, added)
		}
	}
}

// Scan passes a queue's messages to use in order, starting at the number from,
// until use returns false. It returns the number at which to go on, and whether
// use stopped it. It does not verify checksums.
//
// The state is locked meanwhile, so use must stop soon and must not call the
// state. It must keep neither the message nor any of its slices.
func (s *State) Scan(id QueueID, from uint64, use func(seq uint64, m *Message) bool) (next uint64, more bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, q := s.tables.find(id)
	if q == nil {
		return from, false, nil
	}
	next = q.Next
	err = s.read(func(r *reader) (err error) {
		var m Message
		atFront := from <= q.front
		r.scan(q, max(from, q.front), func(seq uint64, rec record) (ok bool) {
			if atFront {
				q.front, atFront = seq, false
			}
			m, ok = rec.parse()
			if !ok {
				err = damaged("a message is cut short")
				return false
			}
			if q.service != Parked {
				m.HeldBy = b.heldBy(r, seq, &m)
			}
			ok = use(seq, &m)
			if !ok {
				next, more = seq+1, true
			}
			return ok
		})
		return err
	})
	return next, more, s.report(err)
}

// Read passes to use those of the numbered messages that are still in the queue,
// each with its index in seqs, until use returns false. It verifies their
// checksums. The rules of Scan for use apply.
func (s *State) Read(id QueueID, seqs []uint64, use func(i int, m *Message) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, q := s.tables.find(id)
	if q == nil {
		return nil
	}
	return s.report(s.read(func(r *reader) (err error) {
		var m Message
		for i, seq := range seqs {
			rec := r.get(q, seq)
			if rec == nil {
				continue
			}
			m, err = rec.verify()
			if err != nil {
				return err
			}
			more := use(i, &m)
			if !more {
				break
			}
		}
		return nil
	}))
}
