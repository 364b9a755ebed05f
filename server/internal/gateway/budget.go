package gateway

import (
	"io"
	"sync"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/names"
)

// One app may use 1/appShare of the budget, so that it cannot starve the others, and one
// of its endpoints 1/endpointShare.
const (
	appShare      = 4
	endpointShare = 64
)

type usage struct{ requests, bytes int }

func (u usage) plus(v usage) usage { return usage{u.requests + v.requests, u.bytes + v.bytes} }

func (u usage) exceeds(limit usage) bool { return u.requests > limit.requests || u.bytes > limit.bytes }

// A budget counts the requests under way and their bytes: in all, by app and by endpoint.
type budget struct {
	limit, appLimit, endpointLimit usage

	mu       sync.Mutex // guards total and byCaller
	total    usage
	byCaller map[string]usage // by app and by NAME@APP; only those with a request under way
}

func newBudget(l Limits) *budget {
	return &budget{
		limit:    usage{l.Requests, l.Bytes},
		appLimit: usage{l.Requests / appShare, l.Bytes / appShare},
		// However small the budget is, an endpoint can send a request of the largest size.
		endpointLimit: usage{max(l.Requests/endpointShare, 1), max(l.Bytes/endpointShare, 2*l.MaxPayload)},
		byCaller:      map[string]usage{},
	}
}

// add changes the usage of a caller, which is an app or NAME@APP. If that would exceed a
// limit, it changes nothing and returns false.
func (b *budget) add(caller string, requests, bytes int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	endpoint, app := names.SplitAddress(caller)
	change := usage{requests, bytes}
	total, ofApp, own := b.total.plus(change), b.byCaller[app].plus(change), b.byCaller[caller].plus(change)
	if total.exceeds(b.limit) || ofApp.exceeds(b.appLimit) || endpoint != "" && own.exceeds(b.endpointLimit) {
		return false
	}
	b.total = total
	b.set(app, ofApp)
	b.set(caller, own)
	return true
}

func (b *budget) set(caller string, u usage) {
	if u.requests == 0 {
		delete(b.byCaller, caller)
	} else {
		b.byCaller[caller] = u
	}
}

// A reservation is one request's part of the budget.
type reservation struct {
	budget *budget
	caller string // an app or NAME@APP
	bytes  int
}

// reserve counts one more request of the caller, as yet with no bytes. The
// reservation must be released.
func (b *budget) reserve(caller string) (*reservation, error) {
	added := b.add(caller, 1, 0)
	if !added {
		return nil, client.Errorf(client.ErrOverloaded, "the gateway takes %d requests at once, %d of one app and %d of one endpoint",
			b.limit.requests, b.appLimit.requests, b.endpointLimit.requests)
	}
	return &reservation{budget: b, caller: caller}, nil
}

// resize changes the bytes that are reserved, and reports whether there was room.
func (r *reservation) resize(bytes int) bool {
	fits := r.budget.add(r.caller, 0, bytes-r.bytes)
	if fits {
		r.bytes = bytes
	}
	return fits
}

func (r *reservation) release() { r.budget.add(r.caller, -1, -r.bytes) }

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
		b := r.reserved.budget
		return 0, client.Errorf(client.ErrOverloaded, "the gateway holds %d bytes of requests at once, %d of one app and %d of one endpoint",
			b.limit.bytes, b.appLimit.bytes, b.endpointLimit.bytes)
	}
	return n, err
}
