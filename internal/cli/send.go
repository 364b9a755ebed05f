package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/feed"
	"github.com/soe-router/soe/internal/textfile"
	"github.com/soe-router/soe/internal/wire"
)

func (c *cli) sendCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "send APP SERVICE [BODY|@FILE|-]",
		Short: "Send one-way messages",
		Long: `Send a one-way message, and wait until a provider has handled it.

With --lines, each line that is not blank is a message, and standard input is the
default. It then gives up when no message has been handled for --timeout.`,
		Example: `  soe send audit log 'alice signed in'
  tail -f access.log | soe send audit log --lines --order-key web-1`,
		Args: arguments(2, 3),
	}
	f := newCallFlags(cmd.Flags())
	lines := cmd.Flags().Bool("lines", false, "send each line, without its line end, as a message")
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
		if *lines {
			err = c.sendLines(cmd.Context(), f.connection, cfg, m, optional(args, 2, "-"))
		} else {
			err = c.sendOne(cmd.Context(), f.connection, cfg, m, optional(args, 2, ""))
		}
		return f.hints(m.App).add(err)
	}
	return cmd
}

func (c *cli) sendOne(ctx context.Context, n *connection, cfg client.Config, m feed.Messages, arg string) error {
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
	// A message is a call whose answer is dropped, and its error is clearer so.
	if _, err := conn.Call(ctx, m.App, m.Service, body, m.Options...); err != nil {
		return err
	}
	return c.print(feed.Tally{Sent: 1}, func(*table) {})
}

func (c *cli) sendLines(ctx context.Context, n *connection, cfg client.Config, m feed.Messages, arg string) error {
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
	if arg != "-" || !isTerminal(c.Stdin) {
		m.Progress = func(lines int) { show("Line %d", lines) }
	}
	tally, err := m.Send(ctx, c.Hurry, conn, textfile.Lines(input, maxBody))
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
