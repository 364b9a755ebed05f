package cli

import (
	"context"
	"iter"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/feed"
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
cluster has them on disk. The app need not be online.`,
		Example: `  soe send audit log 'alice signed in'
  tail -f access.log | soe send audit log --lines --order-key web-1
  soe send mail welcome @user.json --durable`,
		Args: arguments(2, 3),
	}
	f := newCallFlags(cmd.Flags())
	lines := cmd.Flags().Bool("lines", false, "send each line, without its line end, as a message")
	durable := cmd.Flags().Bool("durable", false, "store the message in the app's mailbox, for delivery when it is online")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := f.appConfig(cmd)
		if err != nil {
			return err
		}
		options, err := f.options()
		if err != nil {
			return err
		}
		m := feed.Messages{App: args[0], Service: args[1], Options: options, Patience: f.timeout}
		hints, send := f.hints(m.App), func(conn *client.Client, lines iter.Seq2[[]byte, error], progress func(int)) (feed.Tally, error) {
			m.Progress = progress
			return m.Send(cmd.Context(), c.Hurry, conn, lines)
		}
		if *durable {
			if f.instance != 0 {
				return usagef("a mailbox belongs to the whole app, so --durable cannot go with --instance")
			}
			hints[client.ErrNotFound] = `"soe app list" shows the apps.`
			hints[client.ErrDeadline] = `"soe status" shows whether the cluster has a quorum.`
			headers, _ := f.parseHeaders() // options has checked them
			send = func(conn *client.Client, lines iter.Seq2[[]byte, error], progress func(int)) (feed.Tally, error) {
				message := client.Message{App: m.App, Service: m.Service, Headers: headers, OrderKey: f.orderKey}
				return feed.Posts{Message: message, Patience: f.timeout, Progress: progress}.Post(cmd.Context(), c.Hurry, conn, lines)
			}
		}
		if *lines {
			return hints.add(c.sendLines(cmd.Context(), f.connection, cfg, send, optional(args, 2, "-")))
		}
		return hints.add(c.sendOne(cmd.Context(), f.connection, cfg, m, *durable, optional(args, 2, "")))
	}
	return cmd
}

func (c *cli) sendOne(ctx context.Context, n *connection, cfg client.Config, m feed.Messages, durable bool, arg string) error {
	body, err := c.readBody(ctx, arg)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	conn, err := login(ctx, c, n, client.Dial, cfg)
	if err != nil {
		return err
	}
	defer c.logout(conn)
	if durable {
		err = conn.Post(ctx, m.App, m.Service, body, m.Options...)
	} else {
		// A message is a call whose answer is dropped, and its error is clearer so.
		_, err = conn.Call(ctx, m.App, m.Service, body, m.Options...)
	}
	if err != nil {
		return err
	}
	return c.print(feed.Tally{Sent: 1}, func(*table) {})
}

type lineSender func(conn *client.Client, lines iter.Seq2[[]byte, error], progress func(int)) (feed.Tally, error)

func (c *cli) sendLines(ctx context.Context, n *connection, cfg client.Config, send lineSender, arg string) error {
	input, err := c.openBody(ctx, arg)
	if err != nil {
		return err
	}
	defer input.Close()
	cfg.Timeout = wire.MaxTimeout // a message may wait behind hundreds of others
	conn, err := loginWithin(ctx, c, n, client.Dial, cfg)
	if err != nil {
		return err
	}
	defer c.logout(conn)

	show, done := c.progress()
	var progress func(int)
	if arg != "-" || !isTerminal(c.Stdin) {
		progress = func(lines int) { show("Line %d", lines) }
	}
	tally, err := send(conn, textfile.Lines(input, maxBody), progress)
	done()
	if printErr := c.print(tally, func(*table) { c.notef("%s.", describeTally(tally)) }); err == nil {
		return printErr
	}
	return err
}

func describeTally(t feed.Tally) string {
	text := "Sent " + plural(t.Sent, "message")
	if t.Failed > 0 {
		text += "; " + plural(t.Failed, "message") + " failed"
	}
	if t.Unconfirmed > 0 {
		text += "; " + plural(t.Unconfirmed, "message") + " may not have arrived"
	}
	if t.Skipped > 0 {
		text += "; skipped " + plural(t.Skipped, "blank line")
	}
	return text
}
