// Package proxy stands between one client and a cluster. It logs every frame, and can
// drop, change and inject frames, and cut, silence or hold back connections.
package proxy

import (
	"context"
	"slices"
	"sync"

	"github.com/soe-router/soe/internal/wire"
)

// A Link carries all the connections of one client. It is safe for concurrent use.
type Link struct {
	// Seeds has the address that stands for each node, in the form that the client dials.
	Seeds []string

	addresses []string        // the seeds, as host:port
	ctx       context.Context // ends with Close
	cancel    context.CancelFunc
	tasks     sync.WaitGroup

	mu sync.Mutex // guards the fields below
	// nodes has the node that new connections to each seed go to.
	nodes []string
	// conns has every connection so far, and current is the last that sent a login.
	conns   []*conn
	current *conn
	rules   []*Rule
	log     []Frame
	blocked bool
	// fault is the first breach of the wire format by the client.
	fault error
	// changed is closed and replaced when log grows or blocked ends.
	changed chan struct{}
}

// A Rule returns the frame to pass on in the place of f, or nil to drop it. Rules run one
// at a time, and must not use their link.
type Rule func(f Frame) wire.Frame

// Drop returns a rule that drops the matching frames. They are logged all the same.
func Drop(match func(Frame) bool) Rule {
	return func(f Frame) wire.Frame {
		if match(f) {
			return nil
		}
		return f.Raw
	}
}

// Edit returns a rule that changes the JSON body of the router's frames with a ServiceId, other than errors.
func Edit[T any](service int16, change func(*T)) Rule {
	return func(f Frame) wire.Frame {
		if f.FromClient || f.Service != service || f.Kind == wire.KindError {
			return f.Raw
		}
		body := Body[T](f)
		change(&body)
		return wire.AppendControl(nil, f.Kind, service, f.MessageID, body)
	}
}

// Apply applies a rule to the frames that follow, in both directions, until stop is called.
func (l *Link) Apply(rule Rule) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rules = append(l.rules, &rule)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.rules = slices.DeleteFunc(l.rules, func(r *Rule) bool { return r == &rule })
	}
}

// pass logs a frame that has come on c, and returns what the rules make of it.
func (l *Link) pass(c *conn, f Frame) wire.Frame {
	l.mu.Lock()
	defer l.mu.Unlock()
	f = l.stamp(c, f)
	if f.FromClient && f.Service == wire.OpLogin {
		l.current = c
	}
	f.Dropped = c.silent || c.cut
	for _, rule := range l.rules {
		if raw := (*rule)(f); raw == nil {
			f.Dropped = true
		} else {
			f.Raw = raw
		}
	}
	l.record(f)
	if f.Dropped {
		return nil
	}
	return f.Raw
}

// record adds a frame to the log. l.mu must be held.
func (l *Link) record(f Frame) {
	l.log = append(l.log, f)
	l.notify()
}

// notify wakes all who wait for a change. l.mu must be held.
func (l *Link) notify() {
	close(l.changed)
	l.changed = make(chan struct{})
}

// Log returns the frames so far. The caller must not change them.
func (l *Link) Log() []Frame {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.log)
}

// Await returns the first matching frame in the log, and waits for one if there is none.
func (l *Link) Await(ctx context.Context, match func(Frame) bool) (Frame, error) {
	for seen := 0; ; {
		l.mu.Lock()
		fresh, changed := l.log[seen:], l.changed
		l.mu.Unlock()
		if i := slices.IndexFunc(fresh, match); i >= 0 {
			return fresh[i], nil
		}
		seen += len(fresh)
		select {
		case <-changed:
		case <-ctx.Done():
			return Frame{}, context.Cause(ctx)
		}
	}
}

// Current returns the number of the connection that last sent a login, or 0.
func (l *Link) Current() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil {
		return 0
	}
	return l.current.number
}

// Inject sends a well-formed frame to the client on a connection, as if the router had.
// It is lost if that connection has ended.
func (l *Link) Inject(number int, raw wire.Frame) Frame {
	f, err := parse(raw)
	if err != nil {
		panic(err)
	}
	f.Injected = true
	l.mu.Lock()
	c := l.conns[number-1]
	l.mu.Unlock()

	c.toClientMu.Lock()
	defer c.toClientMu.Unlock()
	l.mu.Lock()
	f = l.stamp(c, f)
	l.record(f)
	l.mu.Unlock()
	_, _ = c.client.Write(raw)
	return f
}

// Cut closes the current connection, towards both the client and the router.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current.cut = true
	l.current.close()
}

// Silence has the current connection pass on nothing more, not even its end.
func (l *Link) Silence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current.silent = true
}

// Block has new connections wait until Unblock, and ends all the others.
func (l *Link) Block() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.blocked = true
	for _, c := range l.conns {
		c.cut = true
		c.close()
	}
}

// Unblock lets the connections that wait go on.
func (l *Link) Unblock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.blocked = false
	l.notify()
}

// Reroute sends new connections to this node, whichever seed they are for.
func (l *Link) Reroute(node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes = slices.Repeat([]string{node}, len(l.nodes))
}

// Close ends the link and its connections. It returns an error if the client has sent a malformed frame.
func (l *Link) Close() error {
	l.cancel()
	l.tasks.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fault
}
