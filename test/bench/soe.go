package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

const (
	callerApp   = "caller"
	providerApp = "provider"
	service     = "echo"
)

// soeSystem is the real "soe server" and the ordinary client, with their defaults.
type soeSystem struct{ netpoll bool }

func (s soeSystem) start(ctx context.Context, t *trial) (serverInfo, error) {
	nodes := t.nodes
	if t.shape.Relayed || t.shape.Op == opPost {
		nodes = max(nodes, 3)
	}
	addrs, err := freeAddresses(4 * nodes)
	if err != nil {
		return serverInfo{}, err
	}
	seeds, peers, gossip, web := addrs[:nodes], addrs[nodes:2*nodes], addrs[2*nodes:3*nodes], addrs[3*nodes:]
	adminKey, clusterKey := admin.NewKey(), admin.NewKey()
	for i := range nodes {
		name := "n" + strconv.Itoa(i+1)
		cmd := exec.Command(t.soe, "server", "--name", name, "--data-dir", filepath.Join(t.dir, name),
			"--listen", seeds[i], "--peer-listen", peers[i], "--gossip-listen", gossip[i], "--http-listen", web[i])
		cmd.Env = append(environWithoutSOE(), "SOE_ADMIN_KEY="+adminKey)
		if nodes > 1 {
			cmd.Args = append(cmd.Args, "--peers", strings.Join(peers, ","))
			cmd.Env = append(cmd.Env, "SOE_CLUSTER_KEY="+clusterKey)
		}
		if t.tls != "" {
			cmd.Args = append(cmd.Args, "--tls-cert", t.tls.path("server.crt"), "--tls-key", t.tls.path("server.key"))
		}
		if !s.netpoll {
			cmd.Args = append(cmd.Args, "--netpoll=false")
		}
		cmd.Args = append(cmd.Args, t.soeArgs...)
		if _, err := t.spawn(roleServer, cmd); err != nil {
			return serverInfo{}, err
		}
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	tlsConfig, err := t.tls.client()
	if err != nil {
		return serverInfo{}, err
	}
	a, err := admin.Dial(ctx, admin.Config{Seeds: seeds, Key: adminKey, TLS: tlsConfig})
	if err != nil {
		return serverInfo{}, err
	}
	defer a.Close()
	key := admin.NewKey()
	if err := register(ctx, a, admin.PublicKey(key), t.shape.Apps); err != nil {
		return serverInfo{}, err
	}
	if t.shape.Op == opPost {
		// Nothing drains the mailbox, and the JetStream stream has no limits either.
		if _, err := a.SetMailboxLimits(ctx, providerApp, admin.MailboxLimits{MaxMessages: 1 << 40, MaxBytes: 1 << 50}); err != nil {
			return serverInfo{}, err
		}
	}
	var leader int
	if _, err := fmt.Sscanf(a.Conn().Status().Leader, "n%d", &leader); err != nil {
		return serverInfo{}, fmt.Errorf("find the leader: %w", err)
	}
	server := serverInfo{Callers: seeds[leader-1], Providers: seeds[leader-1], Key: key}
	if t.shape.Relayed {
		server.Callers = seeds[leader%nodes]
	}
	return server, nil
}

// environWithoutSOE keeps the user's own SOE settings from changing what is measured.
func environWithoutSOE() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SOE_") })
}

// register adds the caller's app, the provider's app and the given number of
// unused ones.
func register(ctx context.Context, a *admin.Client, publicKey []byte, others int) error {
	var apps []admin.App
	for i := range others {
		apps = append(apps, admin.App{Name: "other-" + strconv.Itoa(i), PublicKey: publicKey, MayCall: []string{providerApp}})
	}
	apps = append(apps,
		admin.App{Name: providerApp, PublicKey: publicKey},
		admin.App{Name: callerApp, PublicKey: publicKey, MayCall: []string{providerApp}})
	for some := range slices.Chunk(apps, 500) {
		if _, err := a.PutApps(ctx, some...); err != nil {
			return fmt.Errorf("register apps: %w", err)
		}
	}
	return nil
}

// freeAddresses returns distinct loopback addresses that were free a moment ago.
func freeAddresses(n int) ([]string, error) {
	var addrs []string
	for range n {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer ln.Close()
		addrs = append(addrs, ln.Addr().String())
	}
	return addrs, nil
}

func (soeSystem) provide(j job, delay time.Duration) (func() error, error) {
	var options []client.ServiceOption
	if j.Shape.Reuse {
		options = append(options, client.BorrowPayload())
	}
	mux := client.NewMux()
	mux.Handle(service, func(_ context.Context, req *client.Request) ([]byte, error) {
		time.Sleep(delay)
		return req.Payload, nil
	}, options...)
	handleStreams(mux)
	c, err := dialSOE(j, client.Config{Seeds: []string{j.Server.Providers}, App: providerApp, Key: j.Server.Key, Services: mux, Window: j.Shape.Window})
	return c.close, err
}

func (soeSystem) dial(j job) (caller, error) {
	cfg := client.Config{Seeds: []string{j.Server.Callers}, App: callerApp, Key: j.Server.Key}
	if j.Role == roleIdle && j.Shape.Op != opIdle {
		// Frequent heartbeats of these connections would count as the cost of the calls.
		cfg.Heartbeat = time.Minute
	}
	if j.Shape.Relayed {
		cfg.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
			if address != j.Server.Callers {
				return nil, errors.New("this shape reaches only the follower")
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	}
	c, err := dialSOE(j, cfg)
	if err == nil && j.Shape.Relayed && c.Status().Via == "" {
		err = errors.New("the connection is not relayed")
	}
	return c, err
}

func dialSOE(j job, cfg client.Config) (soeCaller, error) {
	tlsConfig, err := j.TLS.client()
	if err != nil {
		return soeCaller{}, err
	}
	cfg.TLS = tlsConfig
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	cfg.Timeout = callTimeout
	c, err := client.Dial(ctx, cfg)
	return soeCaller{c}, err
}

type soeCaller struct{ *client.Client }

func (c soeCaller) call(payload []byte) ([]byte, error) {
	return c.Call(context.Background(), providerApp, service, payload)
}

func (c soeCaller) callInto(buffer, payload []byte) ([]byte, error) {
	return c.Call(context.Background(), providerApp, service, payload, client.AnswerInto(buffer))
}

func (c soeCaller) callKeyed(key string, payload []byte) ([]byte, error) {
	return c.Call(context.Background(), providerApp, service, payload, client.OrderKey(key))
}

func (c soeCaller) send(payload []byte) error {
	return c.Send(context.Background(), providerApp, service, payload)
}

func (c soeCaller) post(payload []byte) error {
	return c.Post(context.Background(), providerApp, service, payload)
}

// close returns an error if any one-way message has failed.
func (c soeCaller) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return errors.Join(c.Flush(ctx), c.Shutdown(ctx))
}
