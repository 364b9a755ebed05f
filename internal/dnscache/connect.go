package dnscache

import (
	"context"
	"net"
	"time"
)

// connectStagger is how long one of a name's addresses may stay silent before the
// next is tried too. It is the Connection Attempt Delay that RFC 8305 recommends.
const connectStagger = 250 * time.Millisecond

type connectResult struct {
	conn net.Conn
	err  error
}

// Connect opens a TCP connection to the first of the route's addresses that takes
// one. If none does, it returns the first error.
func (r Route) Connect(ctx context.Context) (net.Conn, error) {
	if len(r.addresses) == 1 {
		return r.network.Dial(ctx, "tcp", r.addresses[0])
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, returned := make(chan connectResult), make(chan struct{})
	defer close(returned)
	connect := func(address string) {
		conn, err := r.network.Dial(ctx, "tcp", address)
		select {
		case results <- connectResult{conn, err}:
		case <-returned:
			if err == nil {
				conn.Close()
			}
		}
	}

	var failures []error
	for started := 0; len(failures) < len(r.addresses); {
		var stagger <-chan time.Time
		if started < len(r.addresses) {
			go connect(r.addresses[started])
			started++
			stagger = time.After(connectStagger)
		}
		select {
		case <-stagger:
		case result := <-results:
			if result.err == nil {
				return result.conn, nil
			}
			failures = append(failures, result.err)
		}
	}
	return nil, failures[0]
}
