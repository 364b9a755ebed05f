package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/provide"
	"github.com/soe-router/soe/internal/wire"
)

// commandWindow is the default window when each call is a process.
const commandWindow = 16

// provideFlags are the flags of "soe provide".
type provideFlags struct {
	*connFlags
	echo, idempotent bool
	url              string
	window           int
	drain            time.Duration
}

func (c *cli) provideCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "provide SERVICE (--echo | --http URL | -- COMMAND...)",
		Short: "Provide a service without writing code",
		Long: `Provide a service by running a command for each call, with the payload on its
standard input. Its standard output is the answer. If it fails, the caller gets the
end of its standard error. SOE_CALL_APP, SOE_CALL_INSTANCE, SOE_CALL_SERVICE,
SOE_CALL_ORDER_KEY and SOE_CALL_HEADER_NAME tell it of the call.

With --http, each call is a POST to that URL instead, and the header Soe-Caller names
the calling app. A status of 2xx answers with the body, and any other is an error.

Ctrl-C or SIGTERM lets running calls finish. A second signal stops them.`,
		Example: `  soe provide shout -- tr a-z A-Z
  soe provide charge --http http://127.0.0.1:8080/charge
  soe provide ping --echo --idempotent`,
	}
	flags := cmd.Flags()
	f := &provideFlags{connFlags: appFlags(flags)}
	timeout := flags.Lookup("timeout")
	timeout.Usage, timeout.DefValue = "give up on the first login after this long (default: keep trying)", "0"
	flags.BoolVar(&f.echo, "echo", false, "answer each call with its payload")
	flags.StringVar(&f.url, "http", "", "POST each call to this `URL`")
	flags.BoolVar(&f.idempotent, "idempotent", false, "let the router run a call again if this provider is lost")
	countVar(flags, &f.window, "window", 0, 1, wire.MaxWindow, fmt.Sprintf("calls to run at once (default %d, or %d with --echo or --http)", commandWindow, wire.DefaultWindow))
	durationVar(flags, &f.drain, "drain-timeout", 30*time.Second, "how long a graceful stop may take")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash != -1 || len(args) != 1) {
			return usagef("name one service, and put any command after --: %s", cmd.UseLine())
		}
		handler, window, err := c.handler(f, args[1:])
		if err != nil {
			return err
		}
		cfg, err := f.appConfig(cmd)
		if err != nil {
			return err
		}
		var options []client.ServiceOption
		if f.idempotent {
			options = append(options, client.Idempotent())
		}
		cfg.Services, cfg.Window = client.NewMux(), cmp.Or(f.window, window)
		cfg.Services.Handle(args[0], handler, options...)
		cfg.OnState = func(s client.Status) { c.noteProviding(cfg.App+"/"+args[0], s) }
		return c.provide(cmd.Context(), f, cfg, timeout.Changed)
	}
	return cmd
}

// handler returns the handler that the flags ask for, and its default window.
func (c *cli) handler(f *provideFlags, argv []string) (client.Handler, int, error) {
	switch {
	case f.echo == (len(argv) > 0) && f.url == "", f.url != "" && (f.echo || len(argv) > 0):
		return nil, 0, usagef("say how to answer with either --echo, --http or a command after --")
	case f.url != "":
		handler, err := provide.HTTP(f.url, c.notef)
		if err != nil {
			return nil, 0, usagef("--http: %w", err)
		}
		return handler, wire.DefaultWindow, nil
	case f.echo:
		return provide.Echo, wire.DefaultWindow, nil
	}
	handler, err := provide.Command(argv, c.Stderr)
	if err != nil {
		return nil, 0, hintError{usageError{err}, "The command runs without a shell. For one, use: -- sh -c 'COMMAND'"}
	}
	return handler, commandWindow, nil
}

// provide serves until ctx ends, and then lets the running calls finish.
func (c *cli) provide(ctx context.Context, f *provideFlags, cfg client.Config, timeoutGiven bool) error {
	conn, err := f.dialWithRetry(ctx, cfg, timeoutGiven,
		func() { c.notef("Waiting for a leader at %s.", strings.Join(f.seeds, ",")) },
		func(reason string) { c.notef("Refused, and trying again: %s", reason) })
	if err != nil {
		if ctx.Err() != nil {
			return nil // Being stopped before the login is not a failure.
		}
		return err
	}

	<-ctx.Done()
	drainCtx, cancel := c.shutdownContext(f.drain)
	defer cancel()
	if conn.Status().State != client.Connected {
		cancel() // No answer could be delivered, so there is no reason to wait for the calls.
		_ = conn.Shutdown(drainCtx)
		return nil
	}
	c.notef("Stopping once the running calls have finished.")
	if err := conn.Shutdown(drainCtx); err != nil {
		return hintError{fmt.Errorf("stopped before the calls had finished: %w", err), "--drain-timeout sets how long they may take."}
	}
	return nil
}

// noteProviding tells the user of each change in the connection.
func (c *cli) noteProviding(service string, s client.Status) {
	switch s.State {
	case client.Connected:
		c.notef("Providing %s as instance %d; the leader is %s.", service, s.Instance, s.Leader)
	case client.Reconnecting:
		c.notef("Reconnecting: %s", describeObstacle(s.Err))
	case client.Refused:
		c.notef("Refused, and trying again now and then: %v", s.Err)
	}
}
