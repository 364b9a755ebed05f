package mailbox

// A Registry is the rest of the replicated state, as of the command being applied.
type Registry interface {
	// HasApp reports whether an app has the id.
	HasApp(id uint16) bool
	// AppName returns the name of an app that exists.
	AppName(id uint16) string
	// IsRetired reports, for an app that exists, whether a service id is no longer its own.
	IsRetired(id QueueID) bool
	// HasSession reports whether the session has begun and not ended.
	HasSession(id uint64) bool
}

// A PostStatus is what became of a post.
type PostStatus uint8

// The statuses of a post. NoApp, NoSession and NoService are not remembered for a resend.
const (
	Stored    PostStatus = 1 + iota // the message is in the mailbox
	Full                            // the mailbox, its endpoint's part or all mailboxes had no room for it or for an earlier post of its chain
	NoApp                           // the app that it is for was removed
	NoSession                       // the session that posted it has ended
	TooLarge                        // it would be refused even by the empty mailbox
	NoService                       // its service's id was retired
	OverShare                       // the endpoint that posted it has its share of a limit already
)

// An Outcome is what a command did.
type Outcome struct {
	// Posts has the status of each post, in order.
	Posts []PostStatus
	// Events has an event for each Op, in order.
	Events []Event
	// Grown has the queues of services that gained messages. It may repeat them.
	Grown []QueueID
	// Arrivals has an entry for each message that began to wait for an endpoint.
	Arrivals []Arrival
	// Unholds has the holds that have ended.
	Unholds []Unhold
}

// An Arrival is a message that has joined the queue of an endpoint.
type Arrival struct {
	Queue    QueueID
	Endpoint string
	// FallbackAt is the message's, or 0 if it has no fallback.
	FallbackAt int64
	// Restored says that it has returned to an old place in the queue, and is not at the end.
	Restored bool
}

// An Event is the state of a message after an Op.
type Event struct {
	// Queue and Seq are those of the Op.
	Queue QueueID
	Seq   uint64
	// Found says that the message was in the queue before, and Gone that it is not now.
	Found, Gone bool
	// Lease is the message's new lease, unless it is gone.
	Lease Lease
	// Index is that of the Op's log entry.
	Index uint64
	// Refused says why the message got no lease, and LastUnhold is then its queue's.
	Refused    Refusal
	LastUnhold uint64
	// Unleased has the messages whose leases have ended because this one now holds them back.
	Unleased []uint64
}

// A Refusal says why an Op gave its message no lease.
type Refusal uint8

// The values of a Refusal.
const (
	NotRefused Refusal = iota
	Held               // a parked message holds back its key
	Outdated           // a hold has begun or ended that the leader did not know of
)

// Apply runs the command of the log entry with this index. now is the leader's
// clock in Unix milliseconds. It skips a command that the state already covers.
// After an error the node must apply no later entry.
func (s *State) Apply(index uint64, now int64, command []byte, registry Registry) (Outcome, error) {
	if err := validate(command); err != nil {
		return Outcome{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if index <= s.tables.Index || s.broken != nil {
		return Outcome{}, s.broken
	}
	s.tables.Index = index
	a := applier{tables: &s.tables, now: now, registry: registry}
	// An error leaves the command half applied. Setting broken keeps that half
	// from ever reaching the storage.
	s.broken = s.read(func(r *reader) (err error) {
		a.reader = r
		for rest := command; len(rest) > 0 && err == nil; {
			var op operation
			op, rest, _ = cutOperation(rest) // validate has found no error
			err = a.run(op)
		}
		return err
	})
	s.unwrittenBytes += a.unwrittenBytes
	s.wakeFlusher()
	return a.out, s.broken
}

// Forget drops what belongs to the sessions and apps that the log entry with
// this index has ended or removed, and the empty queues of the services that it
// has freed.
func (s *State) Forget(index uint64, sessions []uint64, apps []uint16, queues []QueueID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.tables
	if index <= t.Index {
		return
	}
	for _, id := range sessions {
		if from := t.Senders[id]; from != nil {
			t.senderSum -= from.digest(id)
			delete(t.Senders, id)
			t.Index = index
		}
	}
	for _, id := range apps {
		if b := t.Boxes[id]; b != nil {
			delete(t.Boxes, id)
			t.totalBytes -= b.share()
			t.Index = index
			for _, q := range b.Queues {
				s.deletedQueues = append(s.deletedQueues, q.name)
			}
			if b.Endpoints != nil {
				s.deletedQueues = append(s.deletedQueues, b.Endpoints.index.name)
			}
		}
	}
	for _, id := range queues {
		if b, q := t.find(id); q != nil && q.Count == 0 {
			delete(b.Queues, id.Service())
			t.Index = index
			s.deletedQueues = append(s.deletedQueues, q.name)
		}
	}
	s.wakeFlusher()
}

// An applier is one command being applied.
type applier struct {
	*tables
	reader   *reader
	registry Registry
	now      int64
	leased   leasedKeys

	out            Outcome
	unwrittenBytes int // the change that the command makes to the state's
}

func (a *applier) run(op operation) error {
	switch op.kind {
	case kindPost:
		status, err := a.post(op)
		if err != nil {
			return err
		}
		a.out.Posts = append(a.out.Posts, status)
	case kindLimits:
		if a.registry.HasApp(op.queue.App()) {
			a.ensureBox(op.queue.App()).Limits.update(op.limits())
		}
	case kindEndpointLimits:
		if a.registry.HasApp(op.queue.App()) {
			a.ensureBox(op.queue.App()).ensureEndpoints().setLimits(string(op.data[limitsSize:]), op.limits(), op.arg != 0)
		}
	case kindTotalLimit:
		a.TotalLimit = int64(op.arg)
	default:
		event, err := a.changeMessage(op)
		if err != nil {
			return err
		}
		a.out.Events = append(a.out.Events, event)
	}
	return nil
}
