package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server"
)

func dataDirFlag(flags *pflag.FlagSet, p *string) {
	flags.StringVar(p, "data-dir", "./soe-data", "`folder` of the node's Raft log and snapshots")
}

// A negatedBool is a flag that sets a field to the opposite of its own value.
type negatedBool bool

func (b *negatedBool) String() string { return strconv.FormatBool(!bool(*b)) }
func (*negatedBool) Type() string     { return "bool" }

func (b *negatedBool) Set(text string) error {
	value, err := strconv.ParseBool(text)
	if err == nil {
		*b = negatedBool(!value)
	}
	return err
}

// nodeFlags declares a flag for each setting of a node, in the order of the help.
func nodeFlags(flags *pflag.FlagSet, cfg *server.Config) {
	flags.StringVar(&cfg.Name, "name", "", "the node's `name` (default: the host's)")
	dataDirFlag(flags, &cfg.DataDir)
	flags.StringVar(&cfg.Listen, "listen", ":7420", "`address` for clients")
	flags.StringVar(&cfg.PeerListen, "peer-listen", ":7421", "`address` for Raft and relayed clients")
	flags.StringVar(&cfg.GossipListen, "gossip-listen", ":7422", "`address` for gossip, TCP and UDP")
	flags.StringVar(&cfg.HTTPListen, "http-listen", ":7480", "`address` for the console, /metrics, /healthz and /readyz")
	flags.StringVar(&cfg.GatewayListen, "gateway-listen", "", "`address` for calls over HTTP and for WebSockets (default: off)")
	listVar(flags, &cfg.GatewayOrigins, "gateway-origins", nil, "web sites whose pages may use the gateway, such as https://*.example.com")
	flags.StringVar(&cfg.Advertise, "advertise", "", "`address` at which clients reach this node (default: from --listen)")
	flags.StringVar(&cfg.PeerAdvertise, "peer-advertise", "", "`address` at which nodes reach this node (default: from --peer-listen)")
	listVar(flags, &cfg.Peers, "peers", nil, "the founders' peer addresses, the same on every node (default: a cluster of one)")
	flags.VarPF((*negatedBool)(&cfg.NonVoter), "voter", "", "vote in Raft; false makes a node that only holds connections, and needs --peers").NoOptDefVal = "true"

	secretVar(flags, &cfg.AdminKey, "admin-key", "the `key` of admins, 16 characters or more; required")
	secretVar(flags, &cfg.AdminKeyPrevious, "admin-key-previous", "an admin `key` that is also accepted, during a rotation")
	secretVar(flags, &cfg.ViewerKey, "viewer-key", "a `key` that signs in to the console, and can change nothing")
	secretVar(flags, &cfg.ClusterKey, "cluster-key", "the `key` that protects traffic between nodes; required with --peers")
	secretVar(flags, &cfg.ClusterKeyPrevious, "cluster-key-previous", "a cluster `key` that is also accepted, during a rotation")

	flags.StringVar(&cfg.TLSCert, "tls-cert", "", "PEM `file` of the certificate for clients and HTTP; reloaded when it changes")
	flags.StringVar(&cfg.TLSKey, "tls-key", "", "PEM `file` of its private key")
	flags.StringVar(&cfg.TLSClientCA, "tls-client-ca", "", "PEM `file` of CAs; clients then need a certificate from one of them")
	listVar(flags, &cfg.TrustedProxies, "trusted-proxies", nil, "addresses or ranges of balancers that send a PROXY header")
	listVar(flags, &cfg.ProxyPorts, "proxy-ports", nil, "the ports on which they send it: any of client, gateway and http")

	cfg.Limits, cfg.AddressLimits = router.DefaultLimits(), server.DefaultAddressLimits()
	limit := func(p *int, name, usage string) { countVar(flags, p, name, *p, 0, math.MaxInt32, usage) }
	flags.Var((*size)(&cfg.Limits.MaxPayload), "max-payload", "the largest payload of a call or an answer")
	limit(&cfg.Limits.SessionsPerApp, "max-app-sessions", "sessions that one app may have, beside those of its endpoints")
	limit(&cfg.Limits.EndpointSessionsPerApp, "max-app-endpoint-sessions", "sessions that one app's endpoints may have")
	limit(&cfg.Limits.LoginsPerSecond, "max-app-login-rate", "logins per second that one app may make")
	limit(&cfg.Limits.CallsPerSecond, "max-app-call-rate", "calls per second that one app may make")
	flags.Var((*size)(&cfg.Limits.QueuedBytesPerApp), "max-app-queued-bytes", "memory that one app's unanswered calls may hold; the app may also open one stream for each KiB")
	limit(&cfg.AddressLimits.Connections, "max-connections", "client connections that the node takes")
	limit(&cfg.AddressLimits.ConnectionsPerAddress, "max-address-connections", "connections that one address may have")
	limit(&cfg.AddressLimits.FailedLogins, "max-failed-logins", "wrong keys per minute that one address may try for one app")
	flags.Var((*size)(&cfg.Limits.MailboxBytes), "max-mailbox-bytes", "what all mailboxes together may hold (default: a fifth of the disk)")
	flags.Var((*size)(&cfg.Limits.Memory), "max-memory", "memory that the node stays within, by shedding load (default: GOMEMLIMIT)")

	flags.StringVar(&cfg.AccessLog, "access-log", "", "`file` that gets a line of JSON for each call, or - for standard output (default: off)")
	durationVar(flags, &cfg.SlowCall, "slow-call", 100*time.Millisecond, `time from which "soe calls" always keeps a call, as slow`)

	countVar(flags, &cfg.Pollers, "pollers", 0, 0, 1024, "threads that read sockets (default: from the CPU count)")
	countVar(flags, &cfg.Workers, "workers", 0, 0, 1024, "threads for slow work such as logins (default: from the CPU count)")
}

func (c *cli) serverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run one node of a cluster",
		Long: `Run one node of a cluster. On SIGTERM or Ctrl-C it turns unready, hands over the
leadership and moves its clients to the other nodes. A second signal stops it at once.
On SIGHUP it reloads its TLS files.

With --check it only checks the settings, the keys, the certificates and the data
folder. That changes nothing, and is safe beside a running node.`,
		Example: `  soe server --admin-key-file admin.key
  soe server --admin-key-file admin.key --cluster-key-file cluster.key \
    --peer-advertise soe-0:7421 --peers soe-0:7421,soe-1:7421,soe-2:7421
  soe server --config /etc/soe/soe.yaml --check`,
		Args: argCount(0, 0),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	cfg := server.Config{Version: buildOf(c.Version).Version}
	nodeFlags(flags, &cfg)
	netpoll := flags.Bool("netpoll", true, "serve plain TCP with netpoll; false uses a goroutine for each connection")
	var drain time.Duration
	durationVar(flags, &drain, "drain-timeout", 10*time.Second, "how long a graceful stop may take")
	logger := c.logFlags(cmd, logWithFlagNames)
	check := flags.Bool("check", false, "check the configuration and exit, without starting the node")
	// "soe dev" holds the other end of the pipe, so however it ends, its nodes end too.
	exitWithStdin := flags.Bool("exit-with-stdin", false, "stop at once when standard input ends")
	flags.Lookup("exit-with-stdin").Hidden = true
	commandLineOnly(flags, "check", "exit-with-stdin")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		switch {
		case cfg.AdminKey == "":
			return hintError{missingSecret("admin-key", "the admin key"), `"soe keygen" prints one. "soe dev" runs a cluster that needs none.`}
		case cfg.ClusterKey == "" && len(cfg.Peers) > 0:
			return hintError{missingSecret("cluster-key", "the key that --peers needs"), `"soe keygen" prints one. Give every node the same.`}
		case cfg.Name == "":
			cfg.Name, err = os.Hostname()
			if err != nil {
				return missing("name", "the host has no name, so the node's")
			}
		}
		// An empty flag means any port on every interface, where an empty field would mean loopback.
		cfg.Listen, cfg.HTTPListen = cmp.Or(cfg.Listen, ":0"), cmp.Or(cfg.HTTPListen, ":0")
		cfg.DisableNetpoll, cfg.Logger = !*netpoll, logger()
		if err := shareMemoryLimit(&cfg.Limits); err != nil {
			return err
		}
		if *check {
			return c.checkServer(flags, cfg)
		}
		stdinClosed := make(chan struct{})
		if *exitWithStdin {
			go func() {
				_, _ = io.Copy(io.Discard, c.Stdin) // A read error counts as the end of the input.
				close(stdinClosed)
			}()
		}
		return c.serve(cmd.Context(), cfg, drain, stdinClosed)
	}
	return cmd
}

// shareMemoryLimit gives the garbage collector the limit of --max-memory, or else gives
// the node that of GOMEMLIMIT. It checks the limits first, to name the one at fault.
func shareMemoryLimit(limits *router.Limits) error {
	if _, err := limits.Resolve(); err != nil {
		return usageError{flagNamesError{err}}
	}
	if limits.Memory > 0 {
		debug.SetMemoryLimit(int64(limits.Memory))
	} else if limit := debug.SetMemoryLimit(-1); limit < math.MaxInt { // A negative argument only reads the limit.
		limits.Memory = int(limit)
		if _, err := limits.Resolve(); err != nil {
			return hintError{usageError{flagNamesError{err}}, "--max-memory is not set, so it has the value of GOMEMLIMIT."}
		}
	}
	return nil
}

// serve runs a node until it fails, stdinClosed is closed or ctx ends. Only the last of
// those stops it gracefully.
func (c *cli) serve(ctx context.Context, cfg server.Config, drain time.Duration, stdinClosed <-chan struct{}) error {
	// The signal is caught from before the start, which can take long, until the end.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	// Unless it is caught, SIGPIPE ends the process once the reader of its log or access log has gone.
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	defer signal.Stop(brokenPipes)
	n, err := server.Start(cfg)
	if err != nil {
		return startError(err)
	}
	cfg.Logger.Info("started", "name", cfg.Name, "version", cfg.Version, "clients", n.ClientAddress(), "http", n.HTTPAddress(),
		"gateway", n.GatewayAddress(), "data", cfg.DataDir)
	manager := serviceManager{socket: c.Getenv("NOTIFY_SOCKET"), log: cfg.Logger}
	reporting, stopReporting := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() { manager.reportReady(reporting, n) })
	defer reporter.Wait()
	defer stopReporting()
	for ctx.Err() == nil {
		select {
		case err := <-n.Failed():
			return errors.Join(err, n.Close())
		case <-stdinClosed:
			return n.Close()
		case <-hangups:
			_ = n.ReloadTLS() // The node logs the outcome.
		case <-ctx.Done():
		}
	}
	cfg.Logger.Info("stopping")
	manager.notify("STOPPING=1")
	drainCtx, cancel := c.shutdownContext(drain)
	defer cancel()
	return n.Shutdown(drainCtx)
}
