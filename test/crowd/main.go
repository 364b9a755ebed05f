// Command crowd runs thousands of clients with default settings, which all dial at once,
// and prints their state as a line of JSON several times a second. Package faults starts it.
//
// It is one file and uses only the API of the first release, so that it can also be built
// in a checkout of that release.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"log"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client"
)

// settings come as JSON on standard input.
type settings struct {
	Seeds []string
	// CA is the authority of the nodes' certificates in PEM, or "" for plain TCP.
	CA string
	// Size clients are spread evenly over Apps.
	Size int
	Apps []struct{ Name, Key string }
	// Providers makes each client serve "echo", and Busy makes each call it without a pause.
	Providers, Busy bool
}

// A report is the state of the crowd. Its counts start when the program does.
type report struct {
	// Connected counts the clients that have a connection now, by its leader's term.
	Connected map[uint64]int
	// LostSessions counts the clients that no longer have their first session.
	LostSessions              int
	Dials, Calls, FailedCalls int64
}

// A member is a client that has logged in.
type member struct {
	conn         *client.Client
	firstSession uint64
}

// A crowd is the clients of this process.
type crowd struct {
	settings
	members                   []atomic.Pointer[member] // nil until the first login
	dials, calls, failedCalls atomic.Int64
}

const reportInterval = 200 * time.Millisecond

func main() {
	var c crowd
	if err := json.NewDecoder(os.Stdin).Decode(&c.settings); err != nil {
		log.Fatal(err)
	}
	c.members = make([]atomic.Pointer[member], c.Size)
	cfg := c.sharedConfig()
	for i := range c.members {
		go c.run(i, cfg)
	}
	for range time.Tick(reportInterval) {
		if err := json.NewEncoder(os.Stdout).Encode(c.report()); err != nil {
			log.Fatal(err)
		}
	}
}

// sharedConfig returns all of a client's configuration but its app.
func (c *crowd) sharedConfig() client.Config {
	cfg := client.Config{Seeds: c.Seeds, Logger: slog.New(slog.DiscardHandler)}
	cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		c.dials.Add(1)
		return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
	}
	if c.CA != "" {
		cfg.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		cfg.TLS.RootCAs.AppendCertsFromPEM([]byte(c.CA))
	}
	if c.Providers {
		cfg.Services = client.NewMux()
		cfg.Services.Handle("echo", func(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil })
	}
	return cfg
}

// run logs in client number i, and makes its calls if the crowd is busy.
func (c *crowd) run(i int, cfg client.Config) {
	app := c.Apps[i%len(c.Apps)]
	cfg.App, cfg.Key = app.Name, app.Key
	conn, err := client.Dial(context.Background(), cfg)
	if err != nil {
		log.Fatal(err)
	}
	c.members[i].Store(&member{conn, conn.Status().Session})
	for c.Busy {
		if _, err := conn.Call(context.Background(), app.Name, "echo", []byte("hello")); err != nil {
			c.failedCalls.Add(1)
		} else {
			c.calls.Add(1)
		}
	}
}

func (c *crowd) report() report {
	r := report{Connected: map[uint64]int{}, Dials: c.dials.Load(), Calls: c.calls.Load(), FailedCalls: c.failedCalls.Load()}
	for i := range c.members {
		m := c.members[i].Load()
		if m == nil {
			continue
		}
		status := m.conn.Status()
		if status.State == client.Connected {
			r.Connected[status.Term]++
		}
		if status.Session != m.firstSession {
			r.LostSessions++
		}
	}
	return r
}
