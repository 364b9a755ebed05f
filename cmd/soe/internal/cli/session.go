package cli

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
)

func (c *cli) sessionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "session", Short: "List and end the clients' sessions"}
	cmd.AddCommand(c.sessionList(), c.sessionKick())
	return cmd
}

func (c *cli) sessionList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List sessions", Args: argCount(0, 0)}
	var query admin.SessionQuery
	flags := cmd.Flags()
	flags.StringVar(&query.App, "app", "", "only those of the app with this `name`, or of NAME@APP; SOE_APP is not read")
	flags.StringVar(&query.CIDR, "cidr", "", "only those that a ban of this `range` would cut")
	flags.StringVar(&query.Search, "search", "", "only those with this `text` in their app, name, SDK, address or id")
	flags.BoolVar(&query.Closed, "closed", false, "list the connections that closed last, and why")
	commandLineOnly(flags, "app")
	return c.asAdmin(cmd, func(_ context.Context, cluster *admin.Client, _ []string) error {
		sessions, err := cluster.Sessions(cmd.Context(), query)
		if err != nil {
			return appHints.add(err)
		}
		return c.print(sessions, func(t *table) {
			if query.Closed {
				t.row("SESSION", "APP", "ADDRESS", "CLOSED", "REASON", "NAME")
				for _, s := range sessions {
					t.row(s.ID, names.JoinAddress(s.Endpoint, s.App), s.Address, s.Closed, s.Reason, s.Name)
				}
				return
			}
			t.row("SESSION", "APP", "INSTANCE", "CONNECTED", "ADDRESS", "VIA", "AGE", "SERVICES", "LABELS", "NAME")
			for _, s := range sessions {
				age := max(time.Since(s.Started), 0).Round(time.Second)
				t.row(s.ID, names.JoinAddress(s.Endpoint, s.App), instanceText(s.Sn), s.Connected, s.Address, s.Via, age,
					servicesText(s.Services), names.FormatLabels(s.Labels), s.Name)
			}
		})
	})
}

// servicesText lists the first services, and counts the rest. A table pads every row to
// its widest cell, so one long list would make all rows long.
func servicesText(services []string) string {
	const width = 120
	used := 0
	for i, name := range services {
		used += len(name) + 1
		if used > width && i > 0 {
			return fmt.Sprintf("%s,+%d", cellText(services[:i]), len(services)-i)
		}
	}
	return cellText(services)
}

// instanceText is empty for a client that is no instance.
func instanceText(sn uint8) string {
	if sn == 0 {
		return ""
	}
	return strconv.Itoa(int(sn))
}

func (c *cli) sessionKick() *cobra.Command {
	const hint = `"soe session list" shows the sessions.`
	var id uint64
	cmd := &cobra.Command{
		Use:   "kick SESSION",
		Short: "End a session; its client may log in again, unless it is banned",
		Args:  argCount(1, 1),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			id, err = strconv.ParseUint(args[0], 10, 64)
			if err != nil {
				return hintError{usagef("%s is not a session's number", excerpt.Quote(args[0])), hint}
			}
			return nil
		},
	}
	return c.asAdmin(cmd, func(ctx context.Context, cluster *admin.Client, _ []string) error {
		if err := cluster.Kick(ctx, id); err != nil {
			return hints{client.ErrNotFound: hint}.add(err)
		}
		return c.printDone(map[string]uint64{"kicked": id}, "Ended session %d.", id)
	})
}
