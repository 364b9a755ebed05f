package dnscache

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

// lookupGrace is how long after the start of a lookup a dial that has failed still
// waits for it. A healthy resolver answers sooner, so a server that has moved is
// reached by the first dial. A silent one does not hold back the news that a
// server is dead, on which a failover waits.
const lookupGrace = 20 * time.Millisecond

// Dial calls attempt, which connects by the route and shakes hands, and returns
// its result. attempt must give up when its context ends.
//
// For a name that has resolved before, the route leads to the last known addresses.
// If the lookup gives others before attempt has succeeded, attempt is cancelled and
// then called once more. So a dial has one connection at a time, and an old address
// that has gone silent delays it no longer than the lookup does.
func Dial[T any](ctx context.Context, c *Cache, address string, attempt func(context.Context, Route) (T, error)) (T, error) {
	host, port, isName := c.split(address)
	if !isName {
		return attempt(ctx, Route{network: c.network, addresses: []string{address}})
	}
	known, current := c.resolve(host)
	if len(known) > 0 {
		route := c.route(known, port)
		route.known, route.current = known, current
		result, err := attemptUntilContradicted(ctx, route, attempt)
		if err == nil {
			return result, nil
		}
		grace, cancel := context.WithDeadline(ctx, current.began.Add(lookupGrace))
		defer cancel()
		current.wait(grace)
		if !current.contradicts(known) {
			return result, route.explain(err)
		}
	}
	if err := awaitAnswer(ctx, host, current); err != nil {
		var none T
		return none, &net.OpError{Op: "dial", Net: "tcp", Err: err}
	}
	return attempt(ctx, c.route(current.ips, port))
}

func attemptUntilContradicted[T any](ctx context.Context, route Route, attempt func(context.Context, Route) (T, error)) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		route.current.wait(ctx)
		if route.current.contradicts(route.known) {
			cancel()
		}
	}()
	return attempt(ctx, route)
}

// awaitAnswer waits for a lookup, and returns why it has given no addresses, or nil.
func awaitAnswer(ctx context.Context, host string, l *lookup) error {
	if !l.wait(ctx) {
		return &net.DNSError{UnwrapErr: ctx.Err(), Err: "the resolver did not answer in time", Name: host, IsTimeout: true}
	}
	return l.err
}

// A Route is where one attempt of a Dial connects.
type Route struct {
	network   Network
	addresses []string // as host:port

	// On a route to the last known addresses, known has their IPs, and current is
	// the lookup that runs beside the attempt. On any other route, both are nil.
	known   []string
	current *lookup
}

func (c *Cache) route(ips []string, port string) Route {
	r := Route{network: c.network}
	for _, ip := range ips {
		r.addresses = append(r.addresses, net.JoinHostPort(ip, port))
	}
	return r
}

// Confirm returns nil if the name still leads where the route does, and waits for
// the resolver if it must. An attempt calls it before it believes a server that it
// does not recognise, and fails with any error that it returns.
func (r Route) Confirm(ctx context.Context) error {
	if r.current == nil {
		return nil
	}
	if !r.current.wait(ctx) || r.current.err != nil || r.current.contradicts(r.known) {
		return errUnconfirmed
	}
	return nil
}

var errUnconfirmed = errors.New("it may be another server by now")

// explain adds to the error of an attempt that the resolver has not vouched for
// the route. The lookup's error is not wrapped, since it is not what failed the dial.
func (r Route) explain(err error) error {
	switch {
	case !r.current.finished():
		return fmt.Errorf("at its last known address: %w", err)
	case r.current.err != nil:
		return fmt.Errorf("%s; at its last known address: %w", r.current.err.Error(), err)
	}
	return err
}
