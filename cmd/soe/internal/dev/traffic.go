package dev

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wait"
)

// A sampleApp is part of an imaginary shop, whose traffic gives the console something to
// show.
type sampleApp struct {
	name      string
	instances int
	// canary is the percentage of calls that go to its last instance, which has a version of its own.
	canary   float64
	services []sampleService
	// initiates lists the calls that the app makes on its own, and not while serving
	// one.
	initiates []sampleCall
}

// A sampleService takes a random time, fails now and then, and may call other services.
type sampleService struct {
	name        string
	latency     time.Duration // the median
	failureRate float64       // as a share of its calls
	calls       []sampleCall
}

// A sampleCall is a call that recurs. Its rate is per second if an app initiates it, and
// per call served if a service makes it.
type sampleCall struct {
	app, service string
	rate         float64
}

var sampleShop = []sampleApp{
	{name: "storefront", instances: 2, initiates: []sampleCall{{"catalog", "search", 14}, {"orders", "place", 3}}},
	{name: "back-office", instances: 1, initiates: []sampleCall{{"orders", "list", 2}, {"billing", "refund", 0.5}}},
	{name: "catalog", instances: 3, canary: 10, services: []sampleService{{"search", 2 * time.Millisecond, 0, []sampleCall{{"stock", "level", 0.5}}}}},
	{name: "orders", instances: 3, services: []sampleService{
		{"place", 3 * time.Millisecond, 0, []sampleCall{{"stock", "reserve", 1}, {"billing", "charge", 1}, {"mailer", "send", 0.8}}},
		{"list", 5 * time.Millisecond, 0, nil},
	}},
	{name: "stock", instances: 2, services: []sampleService{{"level", 0, 0, nil}, {"reserve", time.Millisecond, 0.01, nil}}},
	{name: "billing", instances: 2, services: []sampleService{{"charge", 18 * time.Millisecond, 0.08, nil}, {"refund", 12 * time.Millisecond, 0, nil}}},
	{name: "mailer", instances: 1, services: []sampleService{{"send", 6 * time.Millisecond, 0, nil}}},
}

// StartTraffic registers apps that call each other, about 60 times a second, and a
// fleet of endpoints. They run until Close.
func (c *Cluster) StartTraffic(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	cluster, err := admin.Dial(ctx, admin.Config{Seeds: c.Seeds(), Key: c.AdminKey, Name: "soe dev"})
	if err != nil {
		return err
	}
	defer cluster.Close()
	var generators []func()
	for _, app := range sampleShop {
		_, key, err := cluster.AddApp(ctx, app.name, app.mayCall()...)
		if err != nil {
			return err
		}
		if app.canary > 0 {
			if _, err := cluster.UpdateApp(ctx, admin.App{Name: app.name, Split: &admin.Split{Label: "version=2", Percent: app.canary}}); err != nil {
				return err
			}
		}
		for i := range app.instances {
			var conn *client.Client
			dialed := make(chan struct{})
			cfg := client.Config{Seeds: c.Seeds(), App: app.name, Key: key, Name: "soe dev", Window: 8, Services: client.NewMux(), Labels: app.labels(i)}
			for _, s := range app.services {
				cfg.Services.Handle(s.name, func(ctx context.Context, _ *client.Request) ([]byte, error) {
					<-dialed
					return s.serve(ctx, conn)
				})
			}
			conn, err = client.Dial(ctx, cfg)
			if err != nil {
				return err
			}
			close(dialed)
			c.clients = append(c.clients, conn)
			for _, call := range app.initiates {
				generators = append(generators, func() { call.repeat(c.ctx, conn) })
			}
		}
	}
	// Calls start only now, when every provider is online.
	for _, run := range generators {
		c.workers.Go(run)
	}
	return c.startFleet(ctx, cluster)
}

// labels returns those of the app's instance i, counted from 0.
func (app sampleApp) labels(i int) map[string]string {
	switch {
	case app.canary == 0:
		return nil
	case i == app.instances-1:
		return map[string]string{"version": "2"}
	}
	return map[string]string{"version": "1"}
}

// mayCall returns the permissions that the app's calls need.
func (app sampleApp) mayCall() (entries []string) {
	calls := app.initiates
	for _, s := range app.services {
		calls = append(calls, s.calls...)
	}
	for _, call := range calls {
		entries = append(entries, call.app+"/"+call.service)
	}
	return entries
}

func (s sampleService) serve(ctx context.Context, conn *client.Client) ([]byte, error) {
	wait.Sleep(ctx, time.Duration(float64(s.latency)*math.Exp(rand.NormFloat64()/2)))
	if rand.Float64() < s.failureRate {
		return nil, client.Errorf("declined", "the sample service %s fails now and then", s.name)
	}
	for _, call := range s.calls {
		if rand.Float64() < call.rate {
			call.send(ctx, conn)
		}
	}
	return []byte(`{"ok":true}`), nil
}

func (call sampleCall) send(ctx context.Context, conn *client.Client) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_, _ = conn.Call(ctx, call.app, call.service, []byte(`{"item":"tea","count":2}`)) // the console shows the failures
}

// repeat makes the call until ctx ends, at a rate that slowly rises and falls.
func (call sampleCall) repeat(ctx context.Context, conn *client.Client) {
	for {
		swing := 1 + 0.35*math.Sin(float64(time.Now().Unix())/25)
		if !wait.Sleep(ctx, time.Duration((0.5+rand.Float64())/(call.rate*swing)*float64(time.Second))) {
			return
		}
		call.send(ctx, conn)
	}
}
