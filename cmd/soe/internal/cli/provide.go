package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/provide"
	"github.com/soe-router/soe/cmd/soe/internal/tunnel"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/httpproxy"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// commandWindow is the default window when each call is a process.
const commandWindow = 16

// provideFlags are the flags of "soe provide" that apply to the whole process.
type provideFlags struct {
	*connFlags
	window    int
	drain     time.Duration
	standby   bool
	slowStart time.Duration
}

// A serviceSpec is one service to provide, from the command line or from an entry under
// "provide" in the settings file.
type serviceSpec struct {
	name             string
	argv             []string
	echo, idempotent bool
	url, tcp         string
	upstream         string
	preserveHost     bool
}

// declare declares the flags of one service, which are also the keys of an entry.
func (s *serviceSpec) declare(flags *pflag.FlagSet) {
	flags.BoolVar(&s.echo, "echo", false, "answer each call with its payload")
	flags.StringVar(&s.url, "http", "", "POST each call to this `URL`")
	flags.Var(addressValue{p: &s.tcp}, "tcp", "connect each stream to this TCP `address`; a port alone is on loopback")
	flags.StringVar(&s.upstream, "upstream", "", "pass each HTTP or gRPC request on to the service at this `URL`")
	flags.BoolVar(&s.preserveHost, "preserve-host", false, "with --upstream, send the caller's Host header and not the URL's")
	flags.BoolVar(&s.idempotent, "idempotent", false, "let the router run a call again if this provider is lost")
}

func (c *cli) provideCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "provide [SERVICE (--tcp ADDRESS | --upstream URL | --echo | --http URL | -- COMMAND...)]",
		Short: "Provide a service without writing code",
		Long: `Provide a service by running a command for each call, with the payload on its
standard input. Its standard output is the answer. If it fails, the caller gets the
end of its standard error. SOE_CALL_ID, SOE_CALL_APP, SOE_CALL_ENDPOINT,
SOE_CALL_INSTANCE, SOE_CALL_SERVICE, SOE_CALL_ORDER_KEY and SOE_CALL_HEADER_NAME tell
it of the call.

With --http, each call is a POST to that URL instead, and the header Soe-Caller names
the caller. A status of 2xx answers with the body, and any other is an error.

With --tcp, each connection that "soe forward" carries is made to that address.

With --upstream, each request from "soe forward --http" or the gateway's /http/ goes to
that HTTP or gRPC service as it is, with Soe-Caller added.

With --app NAME@APP it is that endpoint. Before an endpoint's key expires, --key-file
is read again for a new one. If a newer login takes its name, it exits with code 7.

With no arguments, it provides each entry under "provide" in the --config file.

Ctrl-C or SIGTERM lets running calls and open connections finish. A second signal
stops them.`,
		Example: `  soe provide shout -- tr a-z A-Z
  soe provide charge --http http://127.0.0.1:8080/charge
  soe provide db --tcp 127.0.0.1:5432
  soe provide api --upstream http://127.0.0.1:8080
  soe provide price --app shop-0421@till --key-file shop.key -- ./set-price
  soe provide charge --label version=2 --label zone=a --slow-start 30s -- ./charge
  soe provide ping --echo --idempotent`,
		Annotations: map[string]string{annotationServiceList: ""},
	}
	flags := cmd.Flags()
	f, spec := &provideFlags{connFlags: appFlags(flags)}, &serviceSpec{}
	timeout := flags.Lookup("timeout")
	timeout.Usage, timeout.DefValue = "give up on the first login after this long (default: keep trying)", "0"
	spec.declare(flags)
	countVar(flags, &f.window, "window", 0, 1, wire.MaxWindow, fmt.Sprintf("calls to run at once (default %d, or %d with --echo or --http)", commandWindow, wire.DefaultWindow))
	durationVar(flags, &f.drain, "drain-timeout", 30*time.Second, "how long a graceful stop may take")
	labelVar(flags, &f.labels, "describe this instance as `name=value`, for a split, --select and zones; may be repeated")
	flags.BoolVar(&f.standby, "standby", false, "get calls only while no other instance is connected and well")
	durationVar(flags, &f.slowStart, "slow-start", 0, "grow to a full share of the calls over this time, from 1s to 1h")
	several := flags.Bool("several", false, "as an endpoint with its app's key, stand beside other such logins and do not replace them")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		services := &serviceSet{mux: client.NewMux(), window: wire.DefaultWindow}
		var err error
		switch dash := cmd.ArgsLenAtDash(); {
		case len(args) == 0:
			err = c.addListedServices(cmd, services)
		case dash == 1, dash == -1 && len(args) == 1:
			spec.name, spec.argv = args[0], args[1:]
			err = c.addService(services, spec)
		default:
			err = usagef("name one service, and put any command after --: %s", cmd.UseLine())
		}
		if err != nil {
			return err
		}
		cfg, err := f.appConfig(cmd)
		if err != nil {
			return err
		}
		cfg.Services, cfg.Window = services.mux, cmp.Or(f.window, services.window)
		if *several && (!isEndpoint(cfg.App) || endpointkey.Is(cfg.Key)) {
			return usagef(`--several is for --app NAME@APP with the app's own key; an endpoint's key has it from "soe endpoint key --several"`)
		}
		if err := f.checkSteering(); err != nil {
			return err
		}
		cfg.CallOnly, cfg.Several, cfg.Standby, cfg.SlowStart = false, *several, f.standby, f.slowStart
		provided := cfg.App + "/" + strings.Join(services.names, ", "+cfg.App+"/")
		cfg.OnState = func(s client.Status) { c.noteProviding(provided, s) }
		defer services.commands.Wait()
		return c.provide(cmd.Context(), f, cfg, timeout.Changed, services.tunnels)
	}
	return cmd
}

func (f *provideFlags) checkSteering() error {
	switch {
	case isEndpoint(f.app) && (f.standby || f.slowStart != 0):
		return usagef("--standby and --slow-start are for an app's instances, and not for an endpoint")
	case f.slowStart != 0 && (f.slowStart < wire.MinSlowStart || f.slowStart > wire.MaxSlowStart):
		return usagef("--slow-start must be from 1s to 1h")
	}
	return nil
}

// A serviceSet is what one process provides.
type serviceSet struct {
	mux    *client.Mux
	names  []string
	window int // the smallest default window among the services
	// tunnels says whether any service carries TCP or HTTP.
	tunnels  bool
	commands provide.Commands
}

// addListedServices adds the entries under "provide" in the settings file.
func (c *cli) addListedServices(cmd *cobra.Command, services *serviceSet) error {
	return c.eachListedService(cmd, new(serviceSpec).declare, func(entry serviceEntry) error {
		s := &serviceSpec{}
		s.declare(entry.flags)
		entry.flags.StringVar(&s.name, "service", "", "")
		entry.flags.StringArrayVar(&s.argv, "command", nil, "")
		if err := entry.parse("service"); err != nil {
			return err
		}
		return entry.locate(c.addService(services, s))
	})
}

// addService adds the handler that s asks for.
func (c *cli) addService(services *serviceSet, s *serviceSpec) error {
	if err := names.CheckService(s.name); err != nil {
		return usageError{err}
	}
	if slices.Contains(services.names, s.name) {
		return usagef("the service %q is listed twice", s.name)
	}
	services.names = append(services.names, s.name)
	var options []client.ServiceOption
	if s.idempotent {
		options = append(options, client.Idempotent())
	}
	switch ways := countTrue(s.echo, s.url != "", s.tcp != "", s.upstream != "", len(s.argv) > 0); {
	case ways > 1:
		return usagef("a service answers in one way, so give only one of --tcp, --upstream, --echo, --http or a command after --")
	case ways == 0:
		return usagef("say how to answer with one of --tcp, --upstream, --echo, --http or a command after --")
	case s.idempotent && (s.tcp != "" || s.upstream != ""):
		return usagef("--idempotent is for calls: the router never sends a connection or an HTTP request to a second instance")
	case s.preserveHost && s.upstream == "":
		return usagef("--preserve-host needs --upstream")
	case s.upstream != "":
		upstream, err := httpproxy.NewUpstream(s.upstream)
		if err != nil {
			return usagef("--upstream: %w", err)
		}
		upstream.PreserveHost, upstream.OnError = s.preserveHost, c.failureNotes(s.name)
		services.mux.HandleHTTP(s.name, upstream)
		services.tunnels = true
	case s.tcp != "":
		services.mux.HandleStream(s.name, tunnel.Handler(s.tcp, c.failureNotes(s.name)))
		services.tunnels = true
	case s.url != "":
		handler, err := provide.HTTP(s.url, c.notef)
		if err != nil {
			return usagef("--http: %w", err)
		}
		services.mux.HandleReader(s.name, handler, options...)
	case s.echo:
		services.mux.HandleReader(s.name, provide.EchoReader, options...)
	default:
		handler, err := services.commands.Handler(s.argv, c.Stderr)
		if err != nil {
			return hintError{usageError{err}, "The command runs without a shell. For one, use: -- sh -c 'COMMAND'"}
		}
		services.mux.HandleReader(s.name, handler, options...)
		services.window = commandWindow
	}
	return nil
}

func countTrue(conditions ...bool) (n int) {
	for _, condition := range conditions {
		if condition {
			n++
		}
	}
	return n
}

// provide serves until ctx ends, and then lets the running calls and open connections finish.
func (c *cli) provide(ctx context.Context, f *provideFlags, cfg client.Config, timeoutGiven, tunnels bool) error {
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

	<-untilClosed.Done()
	if err := shutOut(); err != nil {
		return err
	}
	drainCtx, cancel := c.shutdownContext(f.drain)
	defer cancel()
	// A failover must not cut connections, even one that comes just as the provider stops.
	if conn.Status().State != client.Connected && !tunnels {
		cancel() // No answer could be delivered, so there is no reason to wait for the calls.
		_ = conn.Shutdown(drainCtx)
		return nil
	}
	work := "running calls"
	if tunnels {
		work = "open connections"
	}
	c.notef("Stopping once the %s have finished.", work)
	if err := conn.Shutdown(drainCtx); err != nil {
		return hintError{fmt.Errorf("stopped before the %s had finished: %w", work, err), "--drain-timeout sets how long they may take."}
	}
	return nil
}

// noteProviding tells the user of each change in the connection.
func (c *cli) noteProviding(service string, s client.Status) {
	if s.Instance != 0 {
		service += fmt.Sprintf(" as instance %d", s.Instance)
	}
	if s.State == client.Connected {
		c.notef("Providing %s; the leader is %s.", service, s.Leader)
	}
	c.noteDisconnected(s)
}

// noteDisconnected tells the user why a command that keeps running has no connection, if so.
func (c *cli) noteDisconnected(s client.Status) {
	switch s.State {
	case client.Reconnecting:
		c.notef("Reconnecting: %s", describeObstacle(s.Err))
	case client.Refused:
		c.notef("Refused, and trying again now and then: %v", s.Err)
	}
}
