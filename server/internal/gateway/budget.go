package gateway

import (
	"io"
	"sync"

	"github.com/soe-router/soe/client"
)

// One app may use 1/appShare of the budget, so that it cannot starve the others.
const appShare = 4

type usage struct{ requests, bytes int }

// A budget counts the requests under way and their bytes, in all and by app.
type budget struct {
	limit usage

	mu    sync.Mutex // guards total and byApp
	total usage
	byApp map[string]usage // only apps with a request under way
}

func newBudget(l Limits) *budget {
	return &budget{limit: usage{l.Requests, l.Bytes}, byApp: map[string]usage{}}
}

// add changes an app's usage. If that would exceed a limit, it changes nothing and
// returns false.
func (b *budget) add(app string, requests, bytes int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	own := usage{b.byApp[app].requests + requests, b.byApp[app].bytes + bytes}
	total := usage{b.total.requests + requests, b.total.bytes + bytes}
	if max(total.requests, appShare*own.requests) > b.limit.requests || max(total.bytes, appShare*own.bytes) > b.limit.bytes {
		return false
	}
	b.total, b.byApp[app] = total, own
	if own.requests == 0 {
		delete(b.byApp, app)
	}
	return true
}

// A reservation is one request's part of the budget.
type reservation struct {
	budget *budget
	app    string
	bytes  int
}

// reserve counts one more request of the app, as yet with no bytes. The
// reservation must be released.
func (b *budget) reserve(app string) (*reservation, error) {
	added := b.add(app, 1, 0)
	if !added {
		return nil, client.Errorf(client.ErrOverloaded, "the gateway takes %d requests at once, and %d of one app", b.limit.requests, b.limit.requests/appShare)
	}
	return &reservation{budget: b, app: app}, nil
}

// resize changes the bytes that are reserved, and reports whether there was room.
func (r *reservation) resize(bytes int) bool {
	fits := r.budget.add(r.app, 0, bytes-r.bytes)
	if fits {
		r.bytes = bytes
	}
	return fits
}

func (r *reservation) release() { r.budget.add(r.app, -1, -r.bytes) }

// A reservingReader reserves bytes as they arrive, since a body need not state its length.
type reservingReader struct {
	body     io.Reader
	reserved *reservation
}

func (r *reservingReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	if n == 0 {
		return 0, err
	}
	fits := r.reserved.resize(r.reserved.bytes + n)
	if !fits {
		limit := r.reserved.budget.limit.bytes
		return 0, client.Errorf(client.ErrOverloaded, "the gateway holds %d bytes of requests at once, and %d of one app", limit, limit/appShare)
	}
	return n, err
}
