// Command fleet runs thousands of endpoints or consumers with default settings, all at one
// node, and prints their state as a line of JSON twice a second. Package faults starts it.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/soe-router/soe/client"
)

// settings come as JSON on standard input.
type settings struct {
	Seeds []string
	// Node is the address at which every client first logs in.
	Node string
	// CA is the authority of the nodes' certificates in PEM, or "" for plain TCP.
	CA       string
	App, Key string
	Size     int
	// Prefix, if set, makes the clients endpoints that serve "echo". Their names are it and a number from 0.
	Prefix string
	// Calls, if set, is an app whose "echo" each client calls without a pause.
	Calls string
}

// A report is the state of the fleet. Its counts start when the program does.
type report struct {
	Connected int
	// LostSessions counts the clients that no longer have their first session, and
	// Redials the dials that came after a client's first login.
	LostSessions                int
	Redials, Calls, FailedCalls int64
	// Returned counts the clients that are connected and have dialed again.
	Returned int
}

// A member is one client. conn is nil until its first login.
type member struct {
	conn         atomic.Pointer[client.Client]
	firstSession uint64
	redialed     atomic.Bool
}

type fleet struct {
	settings
	members                     []member
	redials, calls, failedCalls atomic.Int64
}

func main() {
	var f fleet
	if err := json.NewDecoder(os.Stdin).Decode(&f.settings); err != nil {
		log.Fatal(err)
	}
	cfg := client.Config{Seeds: f.Seeds, App: f.App, Key: f.Key, Logger: slog.New(slog.DiscardHandler)}
	if f.CA != "" {
		cfg.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		cfg.TLS.RootCAs.AppendCertsFromPEM([]byte(f.CA))
	}
	if f.Prefix != "" {
		cfg.Services = client.NewMux()
		cfg.Services.Handle("echo", func(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil })
	}
	f.members = make([]member, f.Size)
	logins := make(chan struct{}, 64)
	for i := range f.members {
		go f.run(i, cfg, logins)
	}
	for range time.Tick(500 * time.Millisecond) {
		if err := json.NewEncoder(os.Stdout).Encode(f.report()); err != nil {
			log.Fatal(err)
		}
	}
}

// run logs in client number i while it has a place in logins, and then makes its calls.
func (f *fleet) run(i int, cfg client.Config, logins chan struct{}) {
	m := &f.members[i]
	if f.Prefix != "" {
		cfg.App = fmt.Sprint(f.Prefix, i, "@", f.App)
	}
	cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		if m.conn.Load() != nil {
			f.redials.Add(1)
			m.redialed.Store(true)
		} else if address != f.Node {
			return nil, syscall.ECONNREFUSED
		}
		return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
	}
	logins <- struct{}{}
	conn, err := client.Dial(context.Background(), cfg)
	<-logins
	if err != nil {
		log.Fatal(err)
	}
	m.firstSession = conn.Status().Session
	m.conn.Store(conn)
	for f.Calls != "" {
		if _, err := conn.Call(context.Background(), f.Calls, "echo", []byte("hello")); err != nil {
			f.failedCalls.Add(1)
		} else {
			f.calls.Add(1)
		}
	}
}

func (f *fleet) report() report {
	r := report{Redials: f.redials.Load(), Calls: f.calls.Load(), FailedCalls: f.failedCalls.Load()}
	for i := range f.members {
		m := &f.members[i]
		conn := m.conn.Load()
		if conn == nil {
			continue
		}
		status := conn.Status()
		if status.State == client.Connected {
			r.Connected++
			if m.redialed.Load() {
				r.Returned++
			}
		}
		if status.Session != m.firstSession {
			r.LostSessions++
		}
	}
	return r
}
