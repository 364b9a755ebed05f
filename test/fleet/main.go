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
	"sync"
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
	// Prefix, if set, makes the clients endpoints that answer "name" with their address. Their
	// names are it and a number from 0, and each has a key of its own.
	Prefix string
	// Calls, if set, is an app whose "echo" each client calls without a pause.
	Calls string
}

// A report is the state of the fleet. Its counts start when the program does.
type report struct {
	Connected int
	// LostSessions counts the sessions that have been replaced by new ones, and Redials the
	// dials that came after a client's first login.
	LostSessions                int
	Redials, Calls, FailedCalls int64
	// Returned counts the clients that have logged in a second time, and LastReturn is when the latest did.
	Returned   int
	LastReturn time.Time
}

// A member is one client.
type member struct {
	loggedIn atomic.Bool // whether its Dial has returned
	// These are guarded by fleet.mu. session is its latest, or 0.
	session             uint64
	connected, returned bool
}

type fleet struct {
	settings
	members                     []member
	redials, calls, failedCalls atomic.Int64

	mu    sync.Mutex // guards state
	state report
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
	f.members = make([]member, f.Size)
	logins := make(chan struct{}, 64)
	for i := range f.members {
		go f.run(i, cfg, logins)
	}
	for range time.Tick(500 * time.Millisecond) {
		if err := json.NewEncoder(os.Stdout).Encode(f.latest()); err != nil {
			log.Fatal(err)
		}
	}
}

// run logs in client number i while it has a place in logins, and then makes its calls.
func (f *fleet) run(i int, cfg client.Config, logins chan struct{}) {
	m := &f.members[i]
	cfg.OnState = func(s client.Status) { f.noteState(m, s) }
	cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		if m.loggedIn.Load() {
			f.redials.Add(1)
		} else if address != f.Node {
			return nil, syscall.ECONNREFUSED
		}
		return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
	}
	logins <- struct{}{}
	if f.Prefix != "" {
		cfg = endpointConfig(cfg, fmt.Sprint(f.Prefix, i, "@", f.App))
	}
	conn, err := client.Dial(context.Background(), cfg)
	<-logins
	if err != nil {
		log.Fatal(err)
	}
	m.loggedIn.Store(true)
	for f.Calls != "" {
		if _, err := conn.Call(context.Background(), f.Calls, "echo", []byte("hello")); err != nil {
			f.failedCalls.Add(1)
		} else {
			f.calls.Add(1)
		}
	}
}

// endpointConfig turns the configuration of an app into that of one of its endpoints.
func endpointConfig(cfg client.Config, address string) client.Config {
	key, err := client.NewEndpointKey(cfg.Key, client.KeySpec{Address: address, Expires: time.Now().Add(24 * time.Hour)})
	if err != nil {
		log.Fatal(err)
	}
	cfg.App, cfg.Key, cfg.Services = address, key, client.NewMux()
	cfg.Services.Handle("name", func(context.Context, *client.Request) ([]byte, error) { return []byte(address), nil })
	return cfg
}

// noteState counts a change of a client's state. Asking every client for its state instead
// would take CPU from the nodes that are being measured.
func (f *fleet) noteState(m *member, s client.Status) {
	f.mu.Lock()
	defer f.mu.Unlock()
	isConnected := s.State == client.Connected
	if isConnected == m.connected {
		return
	}
	m.connected = isConnected
	if !isConnected {
		f.state.Connected--
		return
	}
	f.state.Connected++
	if m.session != 0 && !m.returned {
		m.returned, f.state.LastReturn = true, time.Now()
		f.state.Returned++
	}
	if m.session != 0 && s.Session != m.session {
		f.state.LostSessions++
	}
	m.session = s.Session
}

func (f *fleet) latest() report {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.state
	r.Redials, r.Calls, r.FailedCalls = f.redials.Load(), f.calls.Load(), f.failedCalls.Load()
	return r
}
