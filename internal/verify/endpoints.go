package verify

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wait"
)

// An endpointPair is one endpoint that calls another. Its caller is numbered after the load's
// own callers, and its provider after their providers.
type endpointPair struct {
	caller   uint32
	provider uint8
}

func (p endpointPair) callerName() string { return fmt.Sprint("caller-", p.caller) }

// Endpoints returns the endpoints that have logged in so far, which in the end are two for each pair.
func (l *Load) Endpoints() []*client.Client {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.endpoints)
}

// startEndpoints starts a worker for each pair. The first pair also keeps a stream busy.
func (l *Load) startEndpoints() {
	for i := range l.options.Endpoints {
		p := endpointPair{uint32(l.options.Callers + i), uint8(min(l.options.Providers+1+i, math.MaxUint8))}
		l.workers.Go(func() {
			services := Services(false, func(payload []byte) { l.Ran(p.provider, payload) })
			services.Use(l.checkAddressing(p))
			address := names.JoinAddress(fmt.Sprint("endpoint-", i+1), l.provider.App)
			if l.dialEndpoint(l.provider, address, services) == nil {
				return
			}
			conn := l.dialEndpoint(l.caller, names.JoinAddress(p.callerName(), l.caller.App), nil)
			if conn == nil {
				return
			}
			if i == 0 {
				l.startStreamer(conn, address, interactive)
			}
			l.repeat(func() error { return l.sendBurst(conn, address, p.caller) })
		})
	}
}

// checkAddressing reports any call that reaches a pair's provider and is not from its caller,
// by its payload or by the name that the router gives.
func (c *Checker) checkAddressing(p endpointPair) client.Middleware {
	return func(next client.Handler) client.Handler {
		return func(ctx context.Context, req *client.Request) ([]byte, error) {
			if id, _ := parsePayload(req.Payload); req.Endpoint != p.callerName() || !req.Stream && id.caller != p.caller {
				c.mu.Lock()
				c.violation(Wrong, id, "came from %q to the endpoint that only %s calls", req.Caller(), p.callerName())
				c.mu.Unlock()
			}
			return next(ctx, req)
		}
	}
}

// dialEndpoint logs in with a key that it makes from the app's. A cluster has no endpoints
// until all its nodes have been upgraded, so it keeps trying. It returns nil if the load stops first.
func (l *Load) dialEndpoint(cfg client.Config, address string, services *client.Mux) *client.Client {
	appKey := cfg.Key
	cfg.App, cfg.Key, cfg.Services = address, "", services
	cfg.RenewKey = func(context.Context) (string, error) {
		return client.NewEndpointKey(appKey, client.KeySpec{Address: address, Expires: time.Now().Add(24 * time.Hour)})
	}
	for {
		conn, err := client.Dial(l.running, cfg)
		l.mu.Lock()
		if err == nil {
			l.endpoints = append(l.endpoints, conn)
		} else if l.running.Err() == nil || l.report.EndpointError == nil {
			l.report.EndpointError = err
		}
		l.mu.Unlock()
		if err == nil || !wait.Sleep(l.running, time.Second) {
			return conn
		}
	}
}
