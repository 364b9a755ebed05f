package gateway

import (
	"io"
	"sync"

	"github.com/soe-router/soe/client"
)

// appShare apps must be at their limits before any other is refused.
const appShare = 4

type usage struct{ requests, bytes int }

// A budget counts the requests under way and their bytes, in all and by app.
type budget struct {
	limit usage

	mu    sync.Mutex
	total usage
	byApp map[string]usage
}

func newBudget(l Limits) *budget {
	return &budget{limit: usage{l.Requests, l.Bytes}, byApp: map[string]usage{}}
}

// add changes an app's usage, unless that would take it over a limit.
func (b *budget) add(app string, requests, bytes int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	own := usage{b.byApp[app].requests + requests, b.byApp[app].bytes + bytes}
	total := usage{b.total.requests + requests, b.total.bytes + bytes}
	if max(total.requests, appShare*own.requests) > b.limit.requests || max(total.bytes, appShare*own.bytes) > b.limit.bytes {
		return false
	}
	if b.total, b.byApp[app] = total, own; own.requests == 0 {
		delete(b.byApp, app)
	}
	return true
}

// A claim is one request's part of the budget.
type claim struct {
	budget *budget
	app    string
	bytes  int
}

func (b *budget) claim(app string) (*claim, error) {
	if !b.add(app, 1, 0) {
		return nil, client.Errorf(client.ErrOverloaded, "the gateway takes %d requests at once, and %d of one app", b.limit.requests, b.limit.requests/appShare)
	}
	return &claim{budget: b, app: app}, nil
}

func (c *claim) resize(bytes int) bool {
	ok := c.budget.add(c.app, 0, bytes-c.bytes)
	if ok {
		c.bytes = bytes
	}
	return ok
}

func (c *claim) release() { c.budget.add(c.app, -1, -c.bytes) }

// A claimingReader claims bytes as they arrive, since a body need not state its length.
type claimingReader struct {
	body  io.Reader
	claim *claim
}

func (r *claimingReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	if n > 0 && !r.claim.resize(r.claim.bytes+n) {
		limit := r.claim.budget.limit.bytes
		return 0, client.Errorf(client.ErrOverloaded, "the gateway holds %d bytes of requests at once, and %d of one app", limit, limit/appShare)
	}
	return n, err
}
