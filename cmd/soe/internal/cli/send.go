package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/linesend"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/textfile"
	"github.com/soe-router/soe/internal/wire"
)

func (c *cli) sendCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "send APP SERVICE [BODY|@FILE|-]",
		Short: "Send one-way messages",
		Long: `Send a one-way message, and wait until a provider has handled it.

With --lines, each line that is not blank is a message, and standard input is the
default. It then gives up when no message has been handled for --timeout.

With --durable, messages go to the app's mailbox, and it waits only until the
cluster has them on disk. The app need not be online.

APP may be an endpoint, NAME@APP, which has a queue of its own in the mailbox. One
message that is not durable can also go to '*@APP', which is all that are online.`,
		Example: `  soe send audit log 'alice signed in'
  tail -f access.log | soe send audit log --lines --order-key web-1
  soe send mail welcome @user.json --durable
  soe send shop-0421@till price 90 --durable
  soe send ada@chat message hello --durable --fallback push/notify --fallback-after 30s`,
		Args: argCount(2, 3),
	}
	f := newCallFlags(cmd.Flags())
	lines := cmd.Flags().Bool("lines", false, "send each line, without its line end, as a message")
	durable := cmd.Flags().Bool("durable", false, "store the message in the app's mailbox, for delivery when it is online")
	fallback := cmd.Flags().String("fallback", "", "with --durable, the `APP/SERVICE` that gets a message which the endpoint has not taken in time")
	var fallbackAfter time.Duration
	durationVar(cmd.Flags(), &fallbackAfter, "fallback-after", 30*time.Second, "how long the endpoint has before --fallback gets the message")
	commandLineOnly(cmd.Flags(), "fallback", "fallback-after")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req, err := f.request(cmd, args)
		if err != nil {
			return err
		}
		if req.toAllEndpoints() && (*durable || *lines) {
			return usagef("*@APP is the endpoints that are online, so it cannot go with --durable or --lines")
		}
		if *fallback == "" && cmd.Flags().Changed("fallback-after") {
			return usagef("--fallback-after needs --fallback")
		}
		if *fallback != "" {
			if err := req.setFallback(*fallback, fallbackAfter, *durable); err != nil {
				return usagef("--fallback: %w", err)
			}
		}
		hints := f.hints(req.app, req.service)
		if *durable {
			if f.instance != 0 {
				return usagef("a mailbox belongs to the whole app, so --durable cannot go with --instance")
			}
			hints[client.ErrNotFound] = `"soe app list" shows the apps.`
			hints[client.ErrDeadline] = `"soe status" shows whether the cluster has a quorum.`
		}
		if *lines {
			return hints.add(c.sendLines(cmd.Context(), req, *durable, optional(args, 2, "-")))
		}
		return hints.add(c.sendOne(cmd.Context(), req, *durable, optional(args, 2, "")))
	}
	return cmd
}

// setFallback gives the request's messages a fallback, or says why they cannot have it.
func (r *request) setFallback(to string, after time.Duration, durable bool) error {
	app, service, ok := strings.Cut(to, "/")
	switch {
	case !durable || !isEndpoint(r.app):
		return errors.New("it is for a message to an endpoint, with --durable")
	case !ok:
		return errors.New("it is not of the form APP/SERVICE")
	}
	r.fallback = client.FallbackTarget{App: app, Service: service, After: after}
	r.options = append(r.options, client.Fallback(app, service, after))
	return cmp.Or(names.CheckApp(app), names.CheckService(service), wire.CheckFallbackAfter(after))
}

// sendToAll sends one message to the endpoints that are online, and returns the first failure.
func (c *cli) sendToAll(ctx context.Context, conn *client.Client, req request, body []byte) error {
	var (
		totals  linesend.Totals
		failure error
	)
	for answer, err := range req.broadcast(ctx, conn, body) {
		switch {
		case err == nil:
			totals.Sent++
		case answer.Endpoint != "":
			totals.Failed++
			failure = cmp.Or(failure, fmt.Errorf("endpoint %s: %w", answer.Endpoint, err))
		case totals == linesend.Totals{}: // The broadcast as a whole failed.
			return err
		default:
			failure = cmp.Or(failure, err)
		}
	}
	return cmp.Or(failure, c.print(totals, func(*table) { c.notef("%s.", describeTotals(totals)) }))
}

// sendOne sends the BODY, @FILE or - argument as one message.
func (c *cli) sendOne(ctx context.Context, req request, durable bool, arg string) error {
	return c.withBody(ctx, req, arg, func(ctx context.Context, conn *client.Client, body []byte) (err error) {
		if req.toAllEndpoints() {
			return c.sendToAll(ctx, conn, req, body)
		}
		if durable {
			err = conn.Post(ctx, req.app, req.service, body, req.options...)
		} else {
			// A one-way message is a call whose answer is dropped. Call gives a
			// clearer error than Send and Flush would.
			_, err = conn.Call(ctx, req.app, req.service, body, req.options...)
		}
		if err != nil {
			return err
		}
		return c.print(linesend.Totals{Sent: 1}, func(*table) {})
	})
}

// sendLines sends each line of the BODY, @FILE or - argument as a message.
func (c *cli) sendLines(ctx context.Context, req request, durable bool, arg string) error {
	input, err := c.openBody(ctx, arg)
	if err != nil {
		return err
	}
	defer input.Close()
	req.config.Timeout = wire.MaxTimeout // A message may wait behind hundreds of others.
	conn, err := loginWithTimeout(ctx, c, req.flags.connFlags, client.Dial, req.config)
	if err != nil {
		return err
	}
	defer c.logout(conn)

	send := linesend.Sender{App: req.app, Service: req.service, Options: req.options, StallTimeout: req.flags.timeout}.Send
	if durable {
		message := client.Message{App: req.app, Service: req.service, Headers: req.headers, OrderKey: req.flags.orderKey, Fallback: req.fallback, Select: req.flags.selector}
		send = linesend.Poster{Message: message, StallTimeout: req.flags.timeout}.Send
	}
	show, erase := c.progress()
	in := linesend.Input{Lines: textfile.Lines(input, maxBody)}
	// A progress line would overwrite what a person is typing.
	if arg != "-" || !isTerminal(c.Stdin) {
		in.Progress = func(lines int) { show("Line %d", lines) }
	}
	totals, err := send(ctx, c.ForceStop, conn, in)
	erase()
	printErr := c.print(totals, func(*table) { c.notef("%s.", describeTotals(totals)) })
	if err != nil {
		return err
	}
	return printErr
}

func describeTotals(t linesend.Totals) string {
	text := "Sent " + plural.Count(t.Sent, "message")
	if t.Failed > 0 {
		text += "; " + plural.Count(t.Failed, "message") + " failed"
	}
	if t.Unconfirmed > 0 {
		text += "; " + plural.Count(t.Unconfirmed, "message") + " may not have arrived"
	}
	if t.Skipped > 0 {
		text += "; skipped " + plural.Count(t.Skipped, "blank line")
	}
	return text
}
