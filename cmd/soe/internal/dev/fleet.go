package dev

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wait"
)

// The sample fleet. Each endpoint of FleetApp provides FleetService, and FleetSample stays online.
const (
	FleetApp     = "kiosk"
	FleetService = "price"
	FleetSample  = "athens@" + FleetApp
)

const (
	// fleetOffice is the app that posts to the fleet.
	fleetOffice = "head-office"
	// fleetKeyLife is short, so that a cluster that is left running shows keys being renewed.
	fleetKeyLife = time.Hour
)

// These are the names of the endpoints that stay online, and of those that come and go.
var (
	steadyKiosks = []string{"athens", "berlin", "cairo", "dublin", "lima", "oslo"}
	mobileKiosks = []string{"ferry", "night-train"}
)

// startFleet logs the sample endpoints in, and has an office post to them until Close.
func (c *Cluster) startFleet(ctx context.Context, cluster *admin.Client) error {
	_, appKey, err := cluster.AddApp(ctx, FleetApp)
	if err != nil {
		return err
	}
	_, officeKey, err := cluster.AddApp(ctx, fleetOffice, FleetApp)
	if err != nil {
		return err
	}
	office, err := client.Dial(ctx, client.Config{Seeds: c.Seeds(), App: fleetOffice, Key: officeKey, Name: "soe dev"})
	if err != nil {
		return err
	}
	c.clients = append(c.clients, office)
	for _, name := range steadyKiosks {
		conn, err := client.Dial(ctx, c.kioskConfig(name, appKey))
		if err != nil {
			return err
		}
		c.clients = append(c.clients, conn)
	}
	for _, name := range mobileKiosks {
		cfg := c.kioskConfig(name, appKey)
		c.workers.Go(func() { comeAndGo(c.ctx, cfg) })
	}
	c.workers.Go(func() { postPrices(c.ctx, office) })
	return nil
}

func (c *Cluster) kioskConfig(name, appKey string) client.Config {
	address := names.JoinAddress(name, FleetApp)
	mux := client.NewMux()
	mux.Handle(FleetService, func(_ context.Context, req *client.Request) ([]byte, error) {
		return fmt.Appendf(nil, "%s now charges %.40s\n", name, req.Payload), nil
	})
	return client.Config{
		Seeds: c.Seeds(), App: address, Name: "soe dev", Services: mux,
		RenewKey: func(context.Context) (string, error) {
			return client.NewEndpointKey(appKey, client.KeySpec{Address: address, Expires: time.Now().Add(fleetKeyLife)})
		},
	}
}

// comeAndGo keeps an endpoint online for a while and then offline, until ctx ends.
func comeAndGo(ctx context.Context, cfg client.Config) {
	pause := func() { wait.Sleep(ctx, 10*time.Second+rand.N(20*time.Second)) }
	for ctx.Err() == nil {
		if conn, err := client.Dial(ctx, cfg); err == nil { // the user may have banned it
			pause()
			_ = conn.Shutdown(ctx) // it has sent no messages that could be lost
		}
		pause()
	}
}

// postPrices posts to one of the endpoints that come and go every few seconds, so that each
// has a backlog while it is away.
func postPrices(ctx context.Context, office *client.Client) {
	for wait.Sleep(ctx, 3*time.Second) {
		address := names.JoinAddress(mobileKiosks[rand.N(len(mobileKiosks))], FleetApp)
		_ = office.Post(ctx, address, FleetService, fmt.Append(nil, 80+rand.N(20))) // the console shows the failures
	}
}
