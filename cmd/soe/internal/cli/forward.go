package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/tunnel"
	"github.com/soe-router/soe/internal/httpproxy"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/internal/wire"
)

// hangupTimeout is how long --stdio goes on after SIGHUP. ssh sends that right behind its
// last bytes, which must still be delivered.
const hangupTimeout = time.Second

// forwardFlags are the flags of "soe forward" that apply to the whole process.
type forwardFlags struct {
	*connFlags
	stdio bool
	drain time.Duration
}

// A forwardSpec is one service to forward, from the command line or from an entry under
// "forward" in the settings file.
type forwardSpec struct {
	app, service string
	listen       string
	orderKey     string
	instance     int
	selector     map[string]string
	wait, http   bool
}

// declare declares the flags of one service, which are also the keys of an entry. They are
// not read from the environment or the top of the settings file, where "listen" is the
// server's address.
func (s *forwardSpec) declare(flags *pflag.FlagSet) {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	own.Var(addressValue{&s.listen, true}, "listen", "accept connections at this `address`; a port alone is on loopback")
	own.BoolVar(&s.http, "http", false, "speak HTTP/1.1 and HTTP/2 at the port, and balance each request on its own")
	own.StringVar(&s.orderKey, "order-key", "", "send all who give this `text` to one instance; implies --wait")
	countVar(own, &s.instance, "instance", 0, 0, 255, "use this instance of the app rather than the least loaded")
	selectVar(own, &s.selector)
	own.BoolVar(&s.wait, "wait", false, "if there is no provider, have each connection wait for one until --timeout")
	own.VisitAll(func(f *pflag.Flag) { commandLineOnly(own, f.Name) })
	flags.AddFlagSet(own)
}

func (s *forwardSpec) String() string { return s.app + "/" + s.service }

// check refuses what no cluster would accept.
func (s *forwardSpec) check() error {
	if len(s.orderKey) > wire.MaxKey {
		return fmt.Errorf("the order key has %d bytes; the limit is %d", len(s.orderKey), wire.MaxKey)
	}
	if s.instance != 0 && isEndpoint(s.app) {
		return errors.New("an endpoint has no instances to choose from")
	}
	return errors.Join(names.CheckAddress(s.app), names.CheckService(s.service), checkSelector(s.selector, s.app, s.instance))
}

// options returns the options of each stream.
func (s *forwardSpec) options() []client.CallOption {
	options := append(selectOptions(s.selector), client.OrderKey(s.orderKey), client.Instance(s.instance))
	if s.wait {
		options = append(options, client.Wait())
	}
	return options
}

// A localServer serves the port of one forwarded service. An *http.Server is one.
type localServer interface {
	Serve(net.Listener) error
	Shutdown(context.Context) error
	Close() error
}

// localServer returns the server for the port of s.
func (c *cli) localServer(conn *client.Client, f *forwardFlags, s *forwardSpec) localServer {
	note, options := c.failureNotes(s.String()), s.options()
	report := func(err error) { note(f.hints(s).add(err)) }
	if s.http {
		return httpproxy.Forward{Transport: conn.Transport(s.app, s.service, options...), OnError: report}.NewServer()
	}
	return tunnel.NewForwarder(func(ctx context.Context) (*client.Stream, error) {
		return conn.OpenStream(ctx, s.app, s.service, options...)
	}, report)
}

func (c *cli) forwardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward [APP SERVICE (--listen ADDRESS [--http] | --stdio)]",
		Short: "Reach a TCP, HTTP or gRPC service through a local port",
		Long: `Carry each connection to a local port, or standard input and output, to a service
that "soe provide --tcp" provides. Connections outlive the leader.

With --http, it carries each HTTP or gRPC request on its own, to a service that
"soe provide --upstream" provides. So one connection uses all instances.

With no arguments, it forwards each entry under "forward" in the --config file.

Ctrl-C or SIGTERM closes the ports and lets open connections finish. A second signal
resets them.`,
		Example: `  soe forward orders db --listen 5432
  soe forward shop api --listen 8080 --http
  ssh -o ProxyCommand='soe forward site ssh --stdio' site
  soe forward shop-0421@till ssh --listen 2222
  soe forward --config tunnels.yaml`,
		Args:        argCount(0, 2),
		Annotations: map[string]string{annotationServiceList: ""},
	}
	flags := cmd.Flags()
	f, spec := &forwardFlags{connFlags: appFlags(flags)}, &forwardSpec{}
	flags.Lookup("timeout").Usage = "how long a connection may take to open; if given, or with --stdio, also the first login"
	spec.declare(flags)
	labelVar(flags, &f.labels, callerLabelUsage)
	flags.BoolVar(&f.stdio, "stdio", false, "carry standard input and output, as one connection")
	commandLineOnly(flags, "stdio")
	durationVar(flags, &f.drain, "drain-timeout", 30*time.Second, "how long a graceful stop may take")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		specs, err := c.forwardSpecs(cmd, f, spec, args)
		if err != nil {
			return err
		}
		cfg, err := f.appConfig(cmd)
		if err != nil {
			return err
		}
		if f.stdio {
			return f.hints(spec).add(c.forwardStdio(cmd.Context(), f, cfg, spec))
		}
		return c.forwardPorts(cmd.Context(), f, cfg, specs, flags.Changed("timeout"))
	}
	return cmd
}

// forwardSpecs returns the service on the command line, or else those in the settings file.
func (c *cli) forwardSpecs(cmd *cobra.Command, f *forwardFlags, spec *forwardSpec, args []string) ([]*forwardSpec, error) {
	switch {
	case len(args) == 0 && !f.stdio:
		return c.listedForwards(cmd)
	case len(args) != 2:
		return nil, usagef("name an app and its service: %s", cmd.UseLine())
	case f.stdio && spec.listen != "":
		return nil, usagef("give either --listen or --stdio, not both")
	case !f.stdio && spec.listen == "":
		return nil, usagef("say where the connections come from with either --listen or --stdio")
	case f.stdio && spec.http:
		return nil, usagef("--http needs --listen")
	}
	spec.app, spec.service = args[0], args[1]
	if err := spec.check(); err != nil {
		return nil, usageError{err}
	}
	return []*forwardSpec{spec}, nil
}

// listedForwards returns the entries under "forward" in the settings file.
func (c *cli) listedForwards(cmd *cobra.Command) (specs []*forwardSpec, err error) {
	err = c.eachListedService(cmd, new(forwardSpec).declare, func(entry serviceEntry) error {
		s := &forwardSpec{}
		s.declare(entry.flags)
		entry.flags.StringVar(&s.app, "app", "", "")
		entry.flags.StringVar(&s.service, "service", "", "")
		if err := entry.parse("app", "service", "listen"); err != nil {
			return err
		}
		specs = append(specs, s)
		return entry.locate(s.check())
	})
	return specs, err
}

// hints returns the suggestions for a connection to s that has failed.
func (f *forwardFlags) hints(s *forwardSpec) hints {
	h := (&callFlags{connFlags: f.connFlags, selector: s.selector}).hints(s.app, s.service)
	if endpoint, app := names.SplitAddress(s.app); endpoint != "" {
		h[client.ErrOffline] = fmt.Sprintf(`"soe endpoint list %s" shows who is online.`, app)
	}
	h[client.ErrOutcomeUnknown] = `"soe session list --closed" shows which end was lost, and why.`
	h[client.ErrUnsupported] = `The service must take streams, as with "soe provide --tcp" or "--upstream", and the cluster must be of a release that has them.`
	h[client.ErrUnavailable] = `"soe status" shows whether the cluster is up, and the provider's output whether its service is.`
	return h
}

// forwardPorts serves a port for each service until ctx ends, and then lets the open
// connections finish.
func (c *cli) forwardPorts(ctx context.Context, f *forwardFlags, cfg client.Config, specs []*forwardSpec, timeoutGiven bool) error {
	// The ports are opened first, so that one which is taken is reported at once, and so
	// that connections made during the login wait for it.
	listeners := make([]net.Listener, len(specs))
	for i, s := range specs {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", s.listen)
		if err != nil {
			return hintError{fmt.Errorf("forwarding %s: %w", s, err), "Choose another address to listen on. Port 0 picks a free port."}
		}
		defer l.Close()
		listeners[i] = l
	}
	cfg.OnState = func(s client.Status) {
		if s.State == client.Connected {
			c.notef("Connected; the leader is %s.", s.Leader)
		}
		c.noteDisconnected(s)
	}
	untilClosed, shutOut := untilShutOut(ctx, &cfg)
	conn, err := f.dialWithRetry(ctx, cfg, timeoutGiven,
		func() { c.notef("Waiting for a leader at %s.", strings.Join(f.seeds, ",")) },
		func(reason string) { c.notef("Refused, and trying again: %s", reason) })
	if err != nil {
		if ctx.Err() != nil {
			return nil // Being stopped before the login is not a failure.
		}
		return err
	}

	var serving sync.WaitGroup
	defer serving.Wait()
	servers := make([]localServer, len(specs))
	for i, s := range specs {
		servers[i] = c.localServer(conn, f, s)
		serving.Go(func() { _ = servers[i].Serve(listeners[i]) }) // It returns only when it is stopped.
		c.notef("Forwarding %s to %s.", listeners[i].Addr(), s)
		if !listeners[i].Addr().(*net.TCPAddr).IP.IsLoopback() {
			c.notef("Warning: whoever can reach that port can use %s as the app %s.", s, f.app)
		}
	}
	<-untilClosed.Done()
	if err := shutOut(); err != nil {
		_ = c.stopForwarding(conn, servers, 0) // Its streams have ended already.
		return err
	}
	c.notef("Stopping once the open connections have finished.")
	return c.stopForwarding(conn, servers, f.drain)
}

// stopForwarding drains the servers and logs out. It resets what is still open after limit.
func (c *cli) stopForwarding(conn *client.Client, servers []localServer, limit time.Duration) error {
	ctx, cancel := c.shutdownContext(limit)
	defer cancel()
	errs := make([]error, len(servers))
	var stopping sync.WaitGroup
	for i, server := range servers {
		stopping.Go(func() {
			errs[i] = server.Shutdown(ctx)
			_ = server.Close()
		})
	}
	stopping.Wait()
	if err := cmp.Or(errs...); err != nil {
		c.logout(conn)
		return hintError{fmt.Errorf("stopped before the open connections had finished: %w", err), "--drain-timeout sets how long they may take."}
	}
	return finishStreams(ctx, conn)
}

// finishStreams logs out once the last bytes of the closed streams have been delivered.
func finishStreams(ctx context.Context, conn *client.Client) error {
	if err := conn.Shutdown(ctx); err != nil {
		return hintError{fmt.Errorf("stopped before the last bytes had been delivered: %w", err), "--drain-timeout sets how long that may take."}
	}
	return nil
}

// forwardStdio carries standard input and output to the service. It prints nothing but an
// error, since it shares the terminal of the program that started it.
func (c *cli) forwardStdio(ctx context.Context, f *forwardFlags, cfg client.Config, s *forwardSpec) error {
	// SIGPIPE and SIGHUP would kill the process, and the service would learn of that only
	// when the session had expired. SIGPIPE is no reason to stop, because a write to a leader
	// that has died raises it too. A closed output shows as an error of its write.
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	defer signal.Stop(brokenPipes)
	hangup := ctx
	if !signal.Ignored(syscall.SIGHUP) { // Catching it would undo nohup.
		var stopCatching context.CancelFunc
		hangup, stopCatching = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stopCatching()
	}
	conn, err := loginWithTimeout(hangup, c, f.connFlags, client.Dial, cfg)
	if err != nil {
		return err
	}
	stream, err := conn.OpenStream(hangup, s.app, s.service, s.options()...)
	if err != nil {
		c.logout(conn)
		return err
	}

	relaying, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(hangup, func() {
		wait.Sleep(relaying, hangupTimeout)
		stop()
	})()
	if err := tunnel.Stdio(relaying, stream, c.Stdin, c.Stdout, isTerminal(c.Stdin)); err != nil {
		c.logout(conn)
		if hangup.Err() != nil || errors.Is(err, syscall.EPIPE) {
			return errUnheard
		}
		return err
	}
	drainCtx, cancel := c.shutdownContext(f.drain)
	defer cancel()
	return finishStreams(drainCtx, conn)
}
