package dev

import (
	"context"
	"math"
	"math/rand/v2"
	"net/url"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// A shopApp is part of a make-believe shop, which gives the console something to show.
type shopApp struct {
	name      string
	instances int
	services  []shopService
	// starts are the calls that the app makes of its own accord.
	starts []shopCall
}

type shopService struct {
	name     string
	takes    time.Duration // the median
	failures float64       // as a share of its calls
	calls    []shopCall
}

// A shopCall's rate is per second if an app starts it, and per call if a service makes it.
type shopCall struct {
	app, service string
	rate         float64
}

var shop = []shopApp{
	{name: "storefront", instances: 2, starts: []shopCall{{"catalog", "search", 14}, {"orders", "place", 3}}},
	{name: "back-office", instances: 1, starts: []shopCall{{"orders", "list", 2}, {"billing", "refund", 0.5}}},
	{name: "catalog", instances: 2, services: []shopService{{"search", 2 * time.Millisecond, 0, []shopCall{{"stock", "level", 0.5}}}}},
	{name: "orders", instances: 3, services: []shopService{
		{"place", 3 * time.Millisecond, 0, []shopCall{{"stock", "reserve", 1}, {"billing", "charge", 1}, {"mailer", "send", 0.8}}},
		{"list", 5 * time.Millisecond, 0, nil},
	}},
	{name: "stock", instances: 2, services: []shopService{{"level", 0, 0, nil}, {"reserve", time.Millisecond, 0.01, nil}}},
	{name: "billing", instances: 2, services: []shopService{{"charge", 18 * time.Millisecond, 0.08, nil}, {"refund", 12 * time.Millisecond, 0, nil}}},
	{name: "mailer", instances: 1, services: []shopService{{"send", 6 * time.Millisecond, 0, nil}}},
}

// OpenShop registers apps that call each other, about 60 times a second, until Close.
func (c *Cluster) OpenShop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	cluster, err := admin.Dial(ctx, admin.Config{Seeds: c.Seeds(), Key: c.AdminKey, Name: "soe dev"})
	if err != nil {
		return err
	}
	defer cluster.Close()
	var open []func()
	for _, app := range shop {
		_, key, err := cluster.AddApp(ctx, app.name, app.mayCall()...)
		if err != nil {
			return err
		}
		for range app.instances {
			var conn *client.Client
			dialed := make(chan struct{})
			cfg := client.Config{Seeds: c.Seeds(), App: app.name, Key: key, Name: "soe dev", Window: 8, Services: client.NewMux()}
			for _, s := range app.services {
				cfg.Services.Handle(s.name, func(ctx context.Context, _ *client.Request) ([]byte, error) {
					<-dialed
					return s.serve(ctx, conn)
				})
			}
			if conn, err = client.Dial(ctx, cfg); err != nil {
				return err
			}
			close(dialed)
			c.clients = append(c.clients, conn)
			for _, call := range app.starts {
				open = append(open, func() { call.repeat(c.life, conn) })
			}
		}
	}
	for _, run := range open {
		c.keepers.Go(run)
	}
	return nil
}

func (app shopApp) mayCall() (entries []string) {
	calls := app.starts
	for _, s := range app.services {
		calls = append(calls, s.calls...)
	}
	for _, call := range calls {
		entries = append(entries, call.app+"/"+call.service)
	}
	return entries
}

func (s shopService) serve(ctx context.Context, conn *client.Client) ([]byte, error) {
	sleep(ctx, time.Duration(float64(s.takes)*math.Exp(rand.NormFloat64()/2)))
	if rand.Float64() < s.failures {
		return nil, client.Errorf("declined", "the sample service %s fails now and then", s.name)
	}
	for _, call := range s.calls {
		if rand.Float64() < call.rate {
			call.make(ctx, conn)
		}
	}
	return []byte(`{"ok":true}`), nil
}

func (call shopCall) make(ctx context.Context, conn *client.Client) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_, _ = conn.Call(ctx, call.app, call.service, []byte(`{"item":"tea","count":2}`)) // the console shows the failures
}

// repeat calls at a rate that swells and ebbs.
func (call shopCall) repeat(ctx context.Context, conn *client.Client) {
	for {
		tide := 1 + 0.35*math.Sin(float64(time.Now().Unix())/25)
		if !sleep(ctx, time.Duration((0.5+rand.Float64())/(call.rate*tide)*float64(time.Second))) {
			return
		}
		call.make(ctx, conn)
	}
}

// ConsoleLink returns a link that signs in to a follower's console, if there is
// a follower, so that the page stays up when the leader is killed.
func (c *Cluster) ConsoleLink() string {
	nodes := c.Nodes()
	serving := nodes[0]
	if serving.Leader {
		serving = nodes[len(nodes)-1]
	}
	return "http://" + serving.HTTP + "/#/sign-in?key=" + url.QueryEscape(c.AdminKey)
}
